"""--joblog, in GNU's format."""

import os
import signal
import time

from spoold.fanout.outlet import STDOUT, Outlet
from spoold.fanout.pool import Outcome

_HEADING = b"Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n"


class Joblog:
    def __init__(self, outlet: Outlet, name: str) -> None:
        """The name - is stdout, and +FILE adds to FILE."""
        self._outlet = outlet
        self._fd = STDOUT
        is_added_to = name.startswith("+")
        if name != "-":
            flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if is_added_to else os.O_TRUNC)
            self._fd = os.open(name.removeprefix("+"), flags, 0o666)
        if not (is_added_to and os.fstat(self._fd).st_size):
            self._write(_HEADING)

    def record(self, number: int, began: float, output: int, outcome: Outcome, code: bytes) -> None:
        status, killer = outcome.exit_code or 0, outcome.signal or 0
        if outcome.timed_out:
            status, killer = -1, killer or signal.SIGTERM
        fields = (number, began, time.time() - began, output, status, killer)
        line = b"%d\t:\t%.3f\t%10.3f\t0\t%d\t%d\t%d\t" % fields
        self._write(line + code.replace(b"\n", b"\0") + b"\n")

    def _write(self, line: bytes) -> None:
        if self._fd == STDOUT:
            self._outlet.write(STDOUT, line)
            return
        while line:  # not through the outlet: a slow reader of stdout must not delay the log
            line = line[os.write(self._fd, line) :]
