"""Who may do what through the socket."""

import os
import socket
import struct
from typing import NamedTuple

from spoold.config import accounts
from spoold.config.accounts import Identity
from spoold.config.file import Queue
from spoold.config.job import Job
from spoold.errors import BadConfig, NotAllowed
from spoold.system.channel import Channel

_SO_PEERGROUPS = 59


class Caller(NamedTuple):
    """The process that has made a request."""

    identity: Identity
    pid: int  # never to be signalled
    channel: Channel | None = None  # none for a command that reads the state itself

    @property
    def uid(self) -> int:
        return self.identity.uid

    @property
    def is_admin(self) -> bool:
        return self.uid in (0, os.geteuid())

    @property
    def viewer(self) -> int:
        """Return whose tasks the caller sees, or 0 for everyone's."""
        return 0 if self.is_admin else self.uid

    def session(self, claimed: str) -> str:
        """Return a name for the caller's session that no other user can claim."""
        return f"{self.uid}:{claimed[:64]}"


def caller_of(channel: Channel) -> Caller:
    """Return who is calling, by the kernel's word from the moment of connecting."""
    connection = channel.socket
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    pid, uid, gid = struct.unpack("iII", credentials)
    try:
        groups = memoryview(connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, 1024))
        return Caller(Identity(uid, gid, list(groups.cast("I"))), pid, channel)
    except OSError:  # more than the 256 that Python can ask for
        account = accounts.account(uid)
        return Caller(Identity(uid, gid, account.identity.groups if account else []), pid, channel)


def may_drop(caller: Caller, queue: Queue) -> bool:
    return caller.uid in (0, queue.uid) or caller.identity.is_in(queue.drop_group)


def require_may_start(caller: Caller, job: Job, uid: int) -> None:
    """Let only root and `uid`, whom the run is to run as, start or retry a restricted job."""
    if job.is_restricted and caller.uid not in (0, uid):
        users = f"root or {accounts.user_name(uid)}" if uid else "root"
        raise NotAllowed(f'only {users} may start job "{job.name}". Use sudo.')


def require_admin(caller: Caller) -> None:
    if not caller.is_admin:
        raise NotAllowed("only root or the daemon's user may change a queue or a job. Use sudo.")


def may_borrow(caller: Caller, queue: Queue) -> bool:
    return may_drop(caller, queue) or caller.identity.is_in(_submitters(queue))


def require_borrower(caller: Caller, queue: Queue) -> None:
    _require_in_service(queue)
    if not may_borrow(caller, queue):
        raise _refusal(queue, "borrow slots of", _submitters(queue))


def may_submit(caller: Caller, queue: Queue) -> bool:
    if _has_one_user(queue):
        return may_drop(caller, queue)
    return caller.uid == 0 or caller.identity.is_in(_submitters(queue))


def runs_as_submitter(caller: Caller, queue: Queue) -> bool:
    """Tell whether a task runs as its submitter or as a drop. Raise if they may not submit."""
    _require_in_service(queue)
    if not may_submit(caller, queue):
        group = queue.drop_group if _has_one_user(queue) else _submitters(queue)
        raise _refusal(queue, "submit to", group)
    return queue.user is None and os.geteuid() in (0, caller.uid)


def _has_one_user(queue: Queue) -> bool:
    """Tell whether all its tasks run as one user: the one that it names, or a daemon's own."""
    return queue.user is not None or os.geteuid() != 0


def _submitters(queue: Queue) -> int | None:
    """Return the group whose members may use a queue's slots as themselves."""
    is_restricted = queue.user is None and queue.group is not None
    return queue.group if is_restricted else accounts.submitters_group()


def _require_in_service(queue: Queue) -> None:
    if queue.fault:
        raise BadConfig(f'queue "{queue.name}" is out of service: {queue.fault}')


def _refusal(queue: Queue, action: str, group: int | None) -> NotAllowed:
    join = "" if group is None else f', or join the group "{accounts.group_name(group)}"'
    return NotAllowed(f'you may not {action} queue "{queue.name}". Use sudo{join}.')
