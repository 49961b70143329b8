"""A job's own directory, within the shared one. All that is here may block.

    orders        what the wrapper is to run
    script/NAME   the copy of the script
    stdin         the task's standard input
    ticket        the right to run it. The wrapper renames it to `taken`, and a daemon that gives
                  the job up to `withdrawn`. Only one of them can, so no task runs twice.
    STREAM.OFFSET the output
    main          the wrapper's notes on the task's main process
    result        how the task ended, once all its output is written
    slurm.log     what Slurm and the wrapper have to say

It belongs to the task's user, who can put anything in it but cannot swap it.
"""

import os
import shlex
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from spoold.config import trust
from spoold.model.launch import Launch
from spoold.model.output import MIN_LIMIT
from spoold.output.room import disk_room
from spoold.system.disk import remove_tree, sync

_MODE = 0o711  # of the directory: a task's user passes through it, and cannot list it
_SWEEPS = 10
_SHARES = 16  # one stream may take this part of the room that is left


def prepare_parent(path: str, max_output: int) -> int:
    """Make the shared directory, and return how much of each stream a job may keep there."""
    directory = os.path.dirname(path)
    trust.require_own(directory)
    trust.make_directory(directory, _MODE)
    room = disk_room(directory)  # it may be the state's disk
    return max(min(max_output, (room.free - room.reserve) // _SHARES), MIN_LIMIT)


class JobDir:
    """The files of one job, read so that its user gains nothing by what they put there."""

    def __init__(self, path: str, uid: int) -> None:
        self.path = path
        self._uid = uid

    def prepare(self, launch: Launch, payload: bytes, quarter: int) -> None:
        """Write the job's files, and sync them: Slurm may start it after a power cut here."""
        folders = [f"{self.path}/script", self.path]
        for path in reversed(folders):
            os.mkdir(path, 0o700)
        script, stdin = launch.split(payload)
        files = {"orders": _orders(launch, self.path, quarter, bool(stdin)), "ticket": b""}
        if launch.file:
            files[f"script/{launch.file}"] = script
        if stdin:
            files["stdin"] = stdin
        for name, content in files.items():
            with open(f"{self.path}/{name}", "xb") as file:
                file.write(content)
                file.flush()
                os.fchmod(file.fileno(), 0o700)
                if launch.credentials:
                    os.fchown(file.fileno(), *launch.credentials[:2])
                os.fsync(file.fileno())
        for path in folders:  # the outer one last: until then nobody else can reach in
            if launch.credentials:
                os.chown(path, *launch.credentials[:2])
            sync(path)
        sync(os.path.dirname(self.path))

    def names(self) -> list[str]:
        """List the files: none if it is gone, and an error if its parent is."""
        try:
            return os.listdir(self.path)
        except FileNotFoundError:
            os.stat(os.path.dirname(self.path))
            return []

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes] | None]:
        """Open a plain file of the task's user, or give None: no link may borrow our rights."""
        path = f"{self.path}/{name}"
        try:
            handle = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except FileNotFoundError:
            yield None
            return
        try:
            status = os.fstat(handle)
            if stat.S_ISREG(status.st_mode) and status.st_uid == self._uid:
                # A lease that the user holds on it must not make us wait.
                fd = os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)
                with open(fd, "rb") as file:
                    yield file
            else:
                yield None
        finally:
            os.close(handle)

    def withdraw(self) -> bool:
        """Take the ticket back, and tell whether the task never began and never can."""
        with suppress(FileNotFoundError):
            os.rename(f"{self.path}/ticket", f"{self.path}/withdrawn")
        names = self.names()
        if withdrawn := "withdrawn" in names and "taken" not in names:
            sync(self.path)
        return withdrawn


def abandon(path: str) -> bool:
    """Tell whether a job's task has begun. If not, remove its directory, even a half-made one."""
    with suppress(OSError):
        os.unlink(f"{path}/ticket")
    if not (was_taken := os.path.lexists(f"{path}/taken")):
        remove(path, None)
    return was_taken


def keep_savings(path: str, script: str | None) -> str | None:
    """Move aside what a script has saved beside its copy, and return where that is."""
    place = f"{path}.saved"
    with suppress(OSError):
        names = os.listdir(f"{path}/script")
        if {*names} - {script} if script else len(names) > 1:
            os.rename(f"{path}/script", place)
    return place if os.path.lexists(place) else None


def remove(path: str, script: str | None) -> None:
    """Remove a job's directory, but not what its script has saved."""
    keep_savings(path, script)
    for _ in range(_SWEEPS):  # a job that is being ended may still add a file
        remove_tree(path)
        if not os.path.lexists(path):
            return


def _orders(launch: Launch, path: str, quarter: int, has_stdin: bool) -> bytes:
    """Return the assignments for the wrapper to source."""
    # No daemon is within reach of a node, so a fan-out there must not ask for a queue's slots.
    env = {name: value for name, value in launch.env.items() if name != "SPOOLD_QUEUE"}
    lists = {
        "argv": launch.argv,
        "alias": launch.alias or [],
        "directories": launch.directories,
        "variables": [f"{name}={value}" for name, value in env.items()],
    }
    words = {
        "search": env.get("PATH", os.defpath),
        "script": f"{path}/script/{launch.file}" if launch.file else "",
        "original": launch.original or "",
        "real_path": launch.real_path or "",
        "starts_itself": "yes" if launch.starts_itself else "",
        "need": launch.need or "",
        "accepted_at": int(launch.accepted_at),
        "input": "stdin" if has_stdin else "/dev/null",
        "umask": f"{launch.umask:03o}",
        "nice": launch.process_options.get("nice", 0),
        "timeout": _seconds(launch.timeout) if launch.timeout else "",
        "kill_after": _seconds(launch.kill_after),
        "quarter": quarter,
    }
    lines = [f"{name}=({shlex.join(values)})\n" for name, values in lists.items()]
    lines += [f"{name}={shlex.quote(str(value))}\n" for name, value in words.items()]
    return os.fsencode("".join(lines))


def _seconds(span: float) -> str:
    """Spell a span as bash reads it: with no exponent, and within 32 bits."""
    return f"{min(span, 1e9):.3f}"
