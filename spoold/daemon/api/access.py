"""Who may do what through the socket."""

import os
import socket
import struct
from typing import NamedTuple

from spoold.config import accounts
from spoold.config.accounts import Identity
from spoold.config.file import Queue
from spoold.errors import NotAllowed

_SO_PEERGROUPS = 59


class Caller(NamedTuple):
    identity: Identity
    pid: int  # never to be signalled

    @property
    def uid(self) -> int:
        return self.identity.uid

    @property
    def is_admin(self) -> bool:
        return self.uid in (0, os.geteuid())

    @property
    def viewer(self) -> int:
        """Whose tasks the caller sees; 0 for everyone's."""
        return 0 if self.is_admin else self.uid


def caller_of(connection: socket.socket) -> Caller:
    """The kernel's word, from the moment of connecting."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, gid = struct.unpack("iII", credentials)
    try:
        groups = memoryview(connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, 1024))
        return Caller(Identity(uid, gid, list(groups.cast("I"))), pid)
    except OSError:  # more than the 256 that Python can ask for
        account = accounts.account(uid)
        return Caller(Identity(uid, gid, account.identity.groups if account else []), pid)


def may_drop(caller: Caller, queue: Queue) -> bool:
    return caller.uid in (0, queue.uid) or caller.identity.is_in(queue.group)


def require_admin(caller: Caller) -> None:
    if not caller.is_admin:
        raise NotAllowed("only root or the daemon's user may change a queue. Use sudo.")


def may_borrow(caller: Caller, queue: Queue) -> bool:
    return may_drop(caller, queue) or caller.identity.is_in(accounts.submitters_group())


def require_borrower(caller: Caller, queue: Queue) -> None:
    if not may_borrow(caller, queue):
        raise _refusal(queue, "borrow slots of", "spoold")


def runs_as_submitter(caller: Caller, queue: Queue) -> bool:
    """Else the task runs as a drop would. Raises if the caller may not submit at all."""
    if queue.user is not None or os.geteuid():
        if not may_drop(caller, queue):
            group = None if queue.group is None else accounts.group_name(queue.group)
            raise _refusal(queue, "submit to", group)
        return queue.user is None and caller.uid == os.geteuid()
    if caller.uid and not caller.identity.is_in(accounts.submitters_group()):
        raise _refusal(queue, "submit to", "spoold")
    return True


def _refusal(queue: Queue, action: str, group: str | None) -> NotAllowed:
    join = f', or join the group "{group}"' if group else ""
    return NotAllowed(f'you may not {action} queue "{queue.name}". Use sudo{join}.')
