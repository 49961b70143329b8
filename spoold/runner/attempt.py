"""Seeing one attempt through: its script's copy, its output, its time limit and its whole tree."""

import os
import signal
import time
from collections.abc import Callable
from functools import partial

from spoold.loop import Loop, Timer
from spoold.model.launch import Ending, Launch, Result
from spoold.process import tree
from spoold.runner.recorder import Recorder
from spoold.runner.spawn import spawn
from spoold.runner.work import Work

_FIRST_LOOK, _SLOWEST_LOOK = 0.01, 2.0


class Attempt:
    """The runner is a subreaper and has one attempt at a time, so all its descendants are ours."""

    def __init__(
        self, loop: Loop, launch: Launch, work: Work, ended: Callable[[Result], None]
    ) -> None:
        self.launch = launch
        self.left_processes = False
        self._loop = loop
        self._work = work
        self._ended = ended
        self.recorder = Recorder(loop, launch)
        self._timers: list[Timer] = []
        self._next_look: Timer | None = None
        self._look_interval = _FIRST_LOOK
        self._pid = 0
        self._status: int | None = None
        self._ending: Ending = "exit"
        self._killing = False
        self._cpu_time = 0.0
        self._peak_memory = 0
        self._began = time.monotonic()

    def start(self, payload: bytes) -> int:
        launch = self.launch
        theirs: list[int] = []
        try:
            if launch.file:
                launch = launch._replace(argv=self._copy_script(launch.file, payload, theirs))
            theirs.append(_input(b"" if launch.file else payload))
            theirs.extend(map(self.recorder.pipe, (1, 2)))
            self._pid = spawn(launch, (theirs[-3], theirs[-2], theirs[-1]))
        finally:
            for fd in theirs:
                os.close(fd)
        if launch.timeout:
            self.end("timeout", after=launch.timeout)
        return self._pid

    def end(self, ending: Ending, after: float = 0, kill: bool = False) -> None:
        self._timers.append(self._loop.call_later(after, partial(self._cut_off, ending, kill)))

    def look(self) -> None:
        """Reap what has ended, and finish if all that is left has detached itself."""
        has_children = self._reap()
        if self._status is None and not self._killing:
            return
        left = tree.descendants(os.getpid()) if has_children else []
        if self._killing:
            tree.send(left, signal.SIGKILL)
        # A fork can slip past a scan of /proc, so only the kernel's word ends a tree that we cut.
        detached = self._ending == "exit" and left and all(p.session != self._pid for p in left)
        if self._status is not None and (detached or not has_children):
            self.left_processes = has_children
            self._finish(os.waitstatus_to_exitcode(self._status))
            return
        # No signal tells when a process detaches, or when another's child ends.
        if self._next_look:
            self._next_look.cancel()
        self._next_look = self._loop.call_later(self._look_interval, self.look)
        self._look_interval = min(self._look_interval * 1.5, _SLOWEST_LOOK)

    def clean_up(self) -> None:
        self.recorder.close()
        if self.launch.file:
            self._work.clear(self.launch.file)

    def _copy_script(self, name: str, script: bytes, theirs: list[int]) -> list[str]:
        path = self._work.put(name, script, self.launch.credentials)
        if not self.launch.argv and os.statvfs(path).f_flag & os.ST_NOEXEC:
            theirs.append(_input(script))
            return [f"/proc/self/fd/{theirs[-1]}"]
        return [*self.launch.argv, path]

    def _cut_off(self, ending: Ending, kill: bool) -> None:
        self._look_interval = _FIRST_LOOK
        if self._ending == "exit" and not kill:
            processes = tree.descendants(os.getpid())
            tree.send(processes, signal.SIGTERM)
            tree.send(processes, signal.SIGCONT)  # a stopped process cannot act on TERM
            self.end(ending, after=self.launch.kill_after, kill=True)
        if self._ending == "exit":
            self._ending = ending
        self._killing |= kill
        self.look()

    def _reap(self) -> bool:
        """Whether any child is left."""
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            self._cpu_time += usage.ru_utime + usage.ru_stime
            self._peak_memory = max(self._peak_memory, usage.ru_maxrss * 1024)
            if pid == self._pid and self._status is None:
                self._status = status

    def _finish(self, code: int) -> None:
        for timer in filter(None, [*self._timers, self._next_look]):
            timer.cancel()
        duration = time.monotonic() - self._began
        result = Result(
            self._ending,
            exit_code=code if code >= 0 else None,
            signal=-code if code < 0 else None,
            ended_at=time.time(),
            duration=duration,
            cpu_time=self._cpu_time,
            peak_memory=self._peak_memory,
        )
        self._ended(self.recorder.finish(result))


def _input(content: bytes) -> int:
    if not content:
        return os.open(os.devnull, os.O_RDONLY)
    with open(os.memfd_create("spoold"), "wb") as file:
        file.write(content)
        return os.open(f"/proc/self/fd/{file.fileno()}", os.O_RDONLY)
