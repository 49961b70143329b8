"""Seeing a confined attempt through. Its processes are systemd's children, and not ours."""

import os

from spoold.process import service, tree
from spoold.process.supervisor import TreeSupervisor
from spoold.process.watcher import PidWatcher
from spoold.process.work import Work
from spoold.system.unit import Unit

_LINGER = 0.1  # how long a connection to systemd is kept for further questions
_STOPPED = "its service was stopped from outside, so its result is not known"


class ServiceSupervisor(TreeSupervisor):
    """A supervisor whose tree is the processes of a service. It leaves no server running.

    It holds a watch on the main process. systemd keeps that one's status until we remove the unit,
    which `_finish` does. If the runner dies first, the daemon's `Link` does it.
    """

    _unit: Unit  # these two are made at the start
    _watcher: PidWatcher

    def _place(self, script: bytes, work: Work, to_close: list[int]) -> list[str]:
        """Keep a copy also of a script that is to run in place, since the sandbox may hide that."""
        argv = super()._place(script, work, to_close)
        copy = work.put(self.launch, script) if argv[-1] == self.launch.original else argv[-1]
        self.launch = self.launch._replace(needed_file=copy)
        return argv

    def _spawn(self, argv: list[str], streams: tuple[int, int, int], new_session: bool) -> int:
        self._unit = Unit(service.unit_of(self.launch.token))
        service.start(self.launch, argv, streams)
        try:
            pid = self._unit.number("ExecMainPID", b"u") or 0
        except OSError as error:  # that would say that it never ran, and have it run again
            raise RuntimeError("the runner leaves its service to the daemon") from error
        self._watcher = PidWatcher(self._loop, pid, self._main_ended)
        self._loop.call_later(_LINGER, self._unit.hang_up)
        return pid

    def _main_ended(self) -> None:
        self._watcher.close()
        self.look()

    def _processes(self) -> list[tree.Process]:
        self._loop.call_later(_LINGER, self._unit.hang_up)
        return [process for process in map(tree.find, self._unit.pids()) if process]

    def _reap(self) -> bool:
        if self._status is None and not self._watcher.has_ended:
            return True
        if self._status is None and (code := self._unit.number("ExecMainCode", b"i")):
            status = self._unit.number("ExecMainStatus", b"i") or 0
            if status or self._unit.number("ExecMainPID", b"u"):  # else the unit has just gone
                self._status = status << 8 if code == os.CLD_EXITED else status
        elif self._status is None and self._unit.number("ExecMainPID", b"u"):
            self._look_later()  # systemd has yet to reap it
            return True
        return bool(self._processes())

    def _leave_servers(self) -> None:
        self._terminate("exit", kill=False)

    def _finish(self, problem: str | None = None) -> None:
        self._watcher.close()
        nanoseconds = self._unit.number("CPUUsageNSec", b"t")
        self._cpu_time = nanoseconds and nanoseconds / 1e9
        self._peak_memory = self._unit.number("MemoryPeak", b"t")
        self._unit.remove()
        if self._cause == "exit" and self._status is None:
            self._cause, problem = "lost", _STOPPED
        super()._finish(problem)
