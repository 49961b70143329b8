"""Finding the script or the shell that a command was run from, and when that began."""

import os
import re
import sys
import time
from contextlib import suppress
from typing import NamedTuple

from spoold.process import procfs
from spoold.protocol.queries import CallingShell

_SHELL = re.compile(rb"(.*/)?-?(a|ba|da|k|mk|z|t?c|fi)?sh")


class _Ancestor(NamedTuple):
    pid: int
    parent: int
    session: int
    is_copy: bool
    started: int  # in clock ticks since the boot
    argv: list[bytes]

    @property
    def is_shell(self) -> bool:
        return bool(_SHELL.fullmatch(self.argv[0]))

    @property
    def is_subshell(self) -> bool:
        return self.is_shell and self.is_copy

    @property
    def is_wrapper(self) -> bool:
        """Tell whether it only runs this command, as `sudo` and `timeout` do."""
        ours = [*map(os.fsencode, sys.argv[1:])]
        program, *arguments = self.argv[-1 - len(ours) :]
        return _is_spoold(program) and arguments == ours


def calling_shell() -> CallingShell:
    """Return the nearest ancestor that is neither a wrapper nor a subshell."""
    caller = _read(os.getpid())
    with suppress(OSError):  # an ancestor may be hidden, or gone
        while parent := _acts_for(caller):
            caller = parent
            if not (caller.is_wrapper or caller.is_subshell):
                break
    # Rounded up, or what the script before this one left behind might count.
    since_boot = (caller.started + 1) / procfs.TICKS_A_SECOND
    began = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + since_boot
    sudoer = os.environ.get("SUDO_UID", "")
    uid = int(sudoer) if sudoer.isdecimal() and len(sudoer) <= 10 else os.geteuid()
    return CallingShell(f"{caller.pid}@{caller.started}", began, uid)


def _acts_for(child: _Ancestor) -> _Ancestor | None:
    """Return a process's parent, or None if the process is itself the script."""
    parent = _read(child.parent)
    if parent.is_wrapper:
        return parent
    if child.pid == child.session:  # cron, sshd or systemd started it
        return None
    if child.is_subshell and child.argv != parent.argv:  # it has outlived its script
        return None
    # A shell sets $_ for each command, and `bash -c` turns into its last one.
    is_from_a_shell = child.pid == os.getpid() and _is_spoold(os.environb.get(b"_", b""))
    return None if is_from_a_shell and not parent.is_shell else parent


def _is_spoold(program: bytes) -> bool:
    return os.path.basename(program) == b"spoold"


def _read(pid: int) -> _Ancestor:
    if not (stat := procfs.stat(pid)):
        raise ProcessLookupError
    return _Ancestor(
        pid, stat.parent, stat.session, stat.is_copy, stat.started, procfs.arguments(pid)
    )
