"""Seeing one attempt through: its script, its time limit, and the whole tree of its processes."""

import os
import signal
import time
from collections.abc import Callable
from functools import cache, partial
from shutil import which

from spoold.model.launch import Cause, Launch, Result
from spoold.process import background, tree
from spoold.process.ending import Ending
from spoold.process.original import Original
from spoold.process.spawn import CannotStart, spawn
from spoold.process.watcher import exit_of
from spoold.process.work import Work
from spoold.system import kernel, procfs
from spoold.system.loop import Loop, Timer

_FIRST_LOOK, _SLOWEST_LOOK = 0.01, 2.0


class TreeSupervisor:
    """Starts an attempt, waits for its processes, ends them if need be, and gives the result.

    The process that it is in must be a subreaper with no other children, and call `look` on each
    SIGCHLD. Then every descendant is the attempt's, whatever it does to its session or environment.
    """

    def __init__(
        self,
        loop: Loop,
        launch: Launch,
        ended: Callable[[Result], None],
        held: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`ended` gets the result, once. `held` gets the background jobs that delay it."""
        self.launch = launch
        self.left_processes = False
        self._loop = loop
        self._ended = ended
        self._held = held
        self._original: Original | None = None
        self._timers: list[Timer] = []
        self._next_look: Timer | None = None
        self._look_interval = _FIRST_LOOK
        self._pid = self._session = 0
        self._status: int | None = None
        self._ignored_hangups = False
        self._jobs: str | None = None
        self._cause: Cause = "exit"
        self._ending: Ending | None = None
        self._cpu_time: float | None = 0.0
        self._peak_memory: int | None = 0
        self._began = 0.0
        self._is_over = False

    def start(self, payload: bytes, work: Work, outputs: tuple[int, int], new_session: bool) -> int:
        """Start the main process, and return its pid. Raise what `spawn` does."""
        launch = self.launch
        script, stdin = launch.split(payload)
        to_close: list[int] = []
        if launch.needed_file:
            _require_file(launch.needed_file)
        try:
            argv = self._place(script, work, to_close) if launch.file else launch.argv
            if stdin:
                to_close.append(_memory_file(stdin))
            streams = to_close[-1] if stdin else _null(), *outputs
            self._began = time.monotonic()
            self._pid = self._spawn(argv, streams, new_session)
        finally:
            for fd in to_close:
                os.close(fd)
        self._session = self._pid if new_session else os.getsid(0)
        if launch.timeout:
            self.end("timeout", after=launch.timeout)
        return self._pid

    def end(self, cause: Cause, after: float = 0, kill: bool = False) -> None:
        """End the whole tree after so many seconds. With `kill`, it gets no grace."""
        self._timers.append(self._loop.call_later(after, partial(self._terminate, cause, kill)))

    def look(self) -> None:
        """Reap what has ended, and finish if nothing is left but servers."""
        if self._is_over:
            return
        if not self._reap():
            self._finish()
        elif self._ending:
            if self._ending.survivors:
                self._finish(f"{tree.label(self._ending.survivors)} could not be killed")
            elif self._ending.is_over:  # a fork has slipped past it
                self._ending = self._end_tree(grace=0)
        elif self._status is not None:
            self._wait_for_jobs()

    def _place(self, script: bytes, work: Work, to_close: list[int]) -> list[str]:
        """Return the command, with the path of the script that is to run."""
        launch, choice = self.launch, "copy"
        if launch.original:
            self._original = Original(launch, script)
            choice = self._original.choose()
        if self._original and choice == "in place":
            work.remove()  # or an earlier script's copy could be taken for what this one saved
            path, is_executable = self._original.path, self._original.is_executable()
        else:
            path = work.put(launch, script)
            if launch.alias and choice == "alias":
                return [*launch.alias, path]
            is_executable = launch.starts_itself and os.access(path, os.X_OK)  # not on noexec
        if not launch.argv:  # a compiled program
            if is_executable:
                return [path]
            to_close.append(_memory_file(script))
            return [f"/proc/self/fd/{to_close[-1]}"]
        # If its interpreter is missing, the kernel would say that the script is.
        search = launch.env.get("PATH", os.defpath)
        if launch.starts_itself and is_executable and which(launch.argv[0], path=search):
            if path == launch.original:  # as bash does; a script may compare it with $0
                self.launch = launch._replace(env=launch.env | {"_": path})
            return [path]
        return [*launch.argv, path]

    def _spawn(self, argv: list[str], streams: tuple[int, int, int], new_session: bool) -> int:
        return spawn(self.launch, argv, streams, new_session)

    def _processes(self) -> list[tree.Process]:
        return tree.descendants(os.getpid())

    def _leave_servers(self) -> None:
        self._finish()

    def _wait_for_jobs(self) -> None:
        left = self._processes()
        jobs = background.jobs_among(left, self._session, self._ignored_hangups)
        # A job that forks and exits at the moment of the look would be missed by a single one.
        if left and not jobs and left == self._processes():
            self._leave_servers()
            return
        if jobs and self._jobs != (label := tree.label(jobs)):
            self._jobs = label
            self._held(label)
        self._look_later()  # no signal tells when a process detaches, or another's child ends

    def _look_later(self) -> None:
        if self._next_look:
            self._next_look.cancel()
        self._next_look = self._loop.call_later(self._look_interval, self.look)
        self._look_interval = min(self._look_interval * 1.5, _SLOWEST_LOOK)

    def _terminate(self, cause: Cause, kill: bool) -> None:
        if not self._ending:
            self._cause, self._ending = cause, self._end_tree(self.launch.kill_after)
        if kill:
            self._ending.kill()

    def _end_tree(self, grace: float) -> Ending:
        return Ending(self._loop, self._processes, lambda _: True, grace, self.look)

    def _reap(self) -> bool:
        """Reap each child that has ended, and tell whether any is left."""
        # /proc has the main process only until it is reaped. It matters only if others are left.
        if self._status is None and tree.has_living_children():
            self._ignored_hangups = procfs.ignores(self._pid, signal.SIGHUP)
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                self.left_processes = False
                return False
            if not pid:
                self.left_processes = True
                return True
            self._cpu_time = (self._cpu_time or 0) + usage.ru_utime + usage.ru_stime
            self._peak_memory = max(self._peak_memory or 0, usage.ru_maxrss * 1024)
            if pid == self._pid and self._status is None:
                self._status = status

    def _finish(self, problem: str | None = None) -> None:
        self._is_over = True
        for timer in filter(None, [*self._timers, self._next_look]):
            timer.cancel()
        if self._ending:
            self._ending.abandon()
        exit_code, killer = (None, None) if self._status is None else exit_of(self._status)
        if self._cause == "timeout" and self._jobs and not problem:
            problem = f"the script had ended, but had left {self._jobs} in the background"
        if self._cause == "exit" and self._original and (problem := self._original.why_void()):
            exit_code = killer = None
        result = Result(
            self._cause,
            problem,
            exit_code=exit_code,
            signal=killer,
            ended_at=time.time(),
            duration=time.monotonic() - self._began,
            cpu_time=self._cpu_time,
            peak_memory=self._peak_memory,
        )
        self._ended(result)


def _require_file(path: str) -> None:
    """Start no handler on an upload that is gone, since it might do nothing and succeed."""
    try:
        os.lstat(path)
    except FileNotFoundError:
        raise CannotStart(f"its file, {path}, has been moved or removed") from None
    except OSError:
        return  # its user may see what we cannot, as on NFS


@cache
def _null() -> int:
    return os.open(os.devnull, os.O_RDONLY)


def _memory_file(content: bytes) -> int:
    """Return a descriptor from which `content` can be read, and to which nothing can be written."""
    with open(kernel.memfd_create("spoold"), "wb") as file:
        file.write(content)
        return os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY)
