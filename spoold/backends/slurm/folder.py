"""A job's folder in the shared directory. All that is here may block.

    orders        what the wrapper is to run
    script/NAME   the copy of the script
    stdin         stands in for it when the task is a command
    ticket        the right to run it. The wrapper renames it to `taken`, and a daemon that gives
                  the job up to `withdrawn`. Only one of them can, so no task runs twice.
    STREAM.OFFSET the output
    main          the wrapper's notes on the task's main process
    result        how the task ended, once all its output is written
    slurm.log     what Slurm and the wrapper have to say

The folder belongs to the task's user, who can put anything in it but cannot swap it.
"""

import os
import shlex
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from spoold.config import trust
from spoold.disk import sync
from spoold.model.launch import Launch

_MODE = 0o711  # of the directory: a task's user passes through it, and cannot list it
_SWEEPS = 10


class Folder:
    def __init__(self, path: str, uid: int) -> None:
        self.path = path
        self._uid = uid

    def prepare(self, job: Launch, payload: bytes, quarter: int) -> None:
        """Synced, because Slurm may still start the job after we have had a power cut."""
        directory = os.path.dirname(self.path)
        trust.require_own(directory)
        trust.make_directory(directory, _MODE)
        folders = [f"{self.path}/script", self.path]
        for path in reversed(folders):
            os.mkdir(path, 0o700)
        files = {"orders": _orders(job, self.path, quarter), "ticket": b""}
        files[f"script/{job.file}" if job.file else "stdin"] = payload
        for name, content in files.items():
            with open(f"{self.path}/{name}", "xb") as file:
                file.write(content)
                file.flush()
                os.fchmod(file.fileno(), 0o700)
                if job.credentials:
                    os.fchown(file.fileno(), *job.credentials[:2])
                os.fsync(file.fileno())
        for path in folders:  # the outer one last: until then nobody else can reach in
            if job.credentials:
                os.chown(path, *job.credentials[:2])
            sync(path)
        sync(directory)

    def names(self) -> list[str]:
        """Empty if the folder is gone, and an error if the whole directory is."""
        try:
            return os.listdir(self.path)
        except FileNotFoundError:
            os.stat(os.path.dirname(self.path))
            return []

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes] | None]:
        """None unless it is a plain file of the task's user, so that no link borrows our rights."""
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
        """Whether the task never started, and now never can."""
        with suppress(FileNotFoundError):
            os.rename(f"{self.path}/ticket", f"{self.path}/withdrawn")
        names = self.names()
        if withdrawn := "withdrawn" in names and "taken" not in names:
            sync(self.path)
        return withdrawn


def abandon(path: str) -> bool:
    """Remove a folder that may be half made. Returns whether its task had started."""
    with suppress(OSError):
        os.unlink(f"{path}/ticket")
    if not (was_taken := os.path.lexists(f"{path}/taken")):
        remove(path)
    return was_taken


def remove(path: str) -> None:
    for _ in range(_SWEEPS):  # a job that is being ended may still add a file
        with suppress(RecursionError):
            shutil.rmtree(path, ignore_errors=True)  # it follows no link, even one made meanwhile
        if not os.path.lexists(path):
            return


def _orders(job: Launch, folder: str, quarter: int) -> bytes:
    """Assignments for the wrapper to source."""
    # No daemon is within reach of a node, so a fan-out there must not ask for a queue's slots.
    env = {name: value for name, value in job.env.items() if name != "SPOOLD_QUEUE"}
    lists = {
        "argv": [*job.argv, f"{folder}/script/{job.file}"] if job.file else job.argv,
        "directories": job.directories,
        "variables": [f"{name}={value}" for name, value in env.items()],
    }
    words = {
        "search": env.get("PATH", os.defpath),
        "input": "/dev/null" if job.file else "stdin",
        "umask": f"{job.umask:03o}",
        "nice": job.nice,
        "timeout": _seconds(job.timeout) if job.timeout else "",
        "kill_after": _seconds(job.kill_after),
        "quarter": quarter,
    }
    lines = [f"{name}=({shlex.join(values)})\n" for name, values in lists.items()]
    lines += [f"{name}={shlex.quote(str(value))}\n" for name, value in words.items()]
    return os.fsencode("".join(lines))


def _seconds(span: float) -> str:
    """As bash reads them: no exponent, and within 32 bits."""
    return f"{min(span, 1e9):.3f}"
