"""`parallel --semaphore`: one job, which waits for its place in a named counting semaphore.

The files are those of GNU parallel, so that the two tools count each other's commands. A semaphore
is a directory with one file, to which each holder makes a hard link named PID@HOST.
"""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spoold.errors import Refusal
from spoold.fanout.detaching import detach
from spoold.fanout.pool import UNLIMITED, Pool
from spoold.gnu import flags
from spoold.gnu.flags import GivenFlag, Unsupported
from spoold.gnu.parallel import values
from spoold.gnu.parallel.halt import Halt
from spoold.gnu.parallel.jobs import Input, Jobs
from spoold.gnu.parallel.options import ParallelOptions
from spoold.gnu.parallel.template import Template
from spoold.process.watcher import PidWatcher
from spoold.reporting import text
from spoold.system import procfs

_FIRST_POLL, _SLOWEST_POLL = 0.005, 0.1


def run(given: list[GivenFlag], words: list[bytes], options: ParallelOptions) -> int:
    """Run a command once the semaphore has room, and return the exit status."""
    named = {name: value or "" for name, value in given}
    if options.files or {options.word_separator, options.file_separator} & {*words}:
        raise Unsupported("sem", "input for a semaphore")
    options.check_command(words or [b"true"])
    options.pipes = True  # the command has no arguments, and reads our stdin
    options.halt = Halt("soon,done=1", is_silent=True)  # the job's exit status becomes ours
    only_waits = "--wait" in named
    timeout = named.get("--st", "0")
    patience = values.duration("--semaphoretimeout", timeout.removeprefix("-")) or UNLIMITED
    semaphore = _Semaphore(named.get("--id"))
    own_pid = os.getpid()
    started = None if only_waits or "--fg" in named else detach()
    with Pool(1, None if only_waits or options.is_dry_run else flags.lender(named)) as pool:

        def one_job() -> Iterator[Input]:
            yield [[]], b""
            pool.wait_for(lambda: pool.running or pool.is_idle)
            caller.close()
            if started:
                os.write(started, b"\0")

        def give_up() -> None:
            """Leave no command behind for a caller that is killed while it waits."""
            caller.close()
            pool.stop()

        caller = PidWatcher(pool.loop, own_pid, give_up)
        most = 1 if only_waits else options.jobs or 1
        if not _wait_for_place(pool, semaphore, most, patience):
            if timeout.startswith("-"):
                pool.outlet.tell(
                    f"the semaphore was still full after {timeout[1:]}, so nothing ran."
                )
                return 1
            pool.outlet.tell(f"the semaphore was still full after {timeout}, and is taken anyway.")
            semaphore.take(UNLIMITED)
        try:
            if words and not only_waits:
                Jobs(pool, options, Template(words, options), None).run(one_job())
                pool.wait(lambda: not pool.outlet.is_behind)
        finally:
            pool.settle()
            semaphore.release()
    return options.halt.status


def _wait_for_place(pool: Pool, semaphore: "_Semaphore", most: int, patience: float) -> bool:
    give_up, pause = time.monotonic() + patience, _FIRST_POLL
    while not semaphore.take(most):
        if time.monotonic() > give_up:
            return False
        pool.wait_for(pool.loop.after(pause))
        pause = min(1.5 * pause, _SLOWEST_POLL)
    return True


class _Semaphore:
    """One named semaphore, in GNU parallel's files."""

    def __init__(self, name: str | None) -> None:
        if name is None:
            name = os.ttyname(0) if os.isatty(0) else "not a tty"
        spelt = re.sub(rb"[^-\w]", lambda byte: byte[0].hex().encode(), os.fsencode(name)).decode()
        homes = [
            os.environ.get("PARALLEL_HOME", ""),
            os.path.expandvars("$XDG_CACHE_HOME/parallel"),
        ]
        home = next(filter(os.path.isdir, homes), os.path.expanduser("~/.parallel"))
        self._directory = os.path.abspath(f"{home}/semaphores/id-{spelt}")
        self._file = f"{self._directory}/id-{spelt}"
        self._host = os.uname().nodename
        try:
            os.makedirs(f"{home}/semaphores", exist_ok=True)
        except OSError as error:
            why = text.os_error(error)
            raise Refusal(f"{why}. Set PARALLEL_HOME to a directory for semaphores.") from None

    def take(self, most: int) -> bool:
        """Become a holder, if there are fewer than `most`."""
        with self._locked():
            os.makedirs(self._directory, exist_ok=True)
            for name in os.listdir(self._directory):
                pid, _, host = name.partition("@")
                if host == self._host and pid.isdigit() and not _may_hold(int(pid)):
                    with suppress(FileNotFoundError):
                        os.unlink(f"{self._directory}/{name}")
            with open(self._file, "ab") as file:
                if os.fstat(file.fileno()).st_nlink > most:
                    return False
            os.link(self._file, self._own_link())
            return True

    def release(self) -> None:
        with suppress(OSError), self._locked():
            os.unlink(self._own_link())
            if os.stat(self._file).st_nlink == 1:
                os.unlink(self._file)
                os.rmdir(self._directory)

    def _own_link(self) -> str:
        return f"{self._directory}/{os.getpid()}@{self._host}"

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Hold the semaphore's lock file, which each holder of the lock removes in the end."""
        while True:
            with open(path := f"{self._directory}.lock", "ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(file.fileno()).st_nlink:
                    try:
                        yield
                    finally:
                        with suppress(FileNotFoundError):
                            os.unlink(path)
                    return


def _may_hold(pid: int) -> bool:
    """Tell whether a process is still either tool. After a reboot its pid may be anyone's."""
    command = b" ".join(procfs.arguments(pid))
    return pid != os.getpid() and bool(re.search(rb"\b(sem|parallel)\b", command))
