"""--joblog, in GNU's format, and what --resume learns from it."""

import os
import re
import signal
from contextlib import suppress
from typing import NamedTuple

from spoold.errors import Refusal
from spoold.fanout.outlet import STDOUT, Outlet
from spoold.fanout.pool_job import Outcome
from spoold.gnu.parallel.options import ParallelOptions

_HEADING = b"Seq\tHost\tStarttime\tJobRuntime\tSend\tReceive\tExitval\tSignal\tCommand\n"
_ENTRY = rb"(\d{1,18})(?:\t[^\t]+){5}\t(-?\d+\t\d+)\t"
_LONGEST_LINE = 1 << 20


class JoblogEntry(NamedTuple):
    number: int
    began: float
    runtime: float
    bytes_in: int
    bytes_out: int
    outcome: Outcome
    code: bytes


class Joblog:
    """The name - is stdout, and +FILE adds to FILE. A dry run only reads the file."""

    def __init__(self, outlet: Outlet, name: str, options: ParallelOptions) -> None:
        self.finished: set[int] = set()  # the numbers of the jobs that are not to run again
        self._outlet = outlet
        self._fd: int | None = None
        path = name.removeprefix("+")
        last_line = b""
        if options.resumes and path != "-":
            with suppress(FileNotFoundError):
                last_line = self._read(path, options.reruns_failures)
        if options.is_dry_run:
            return
        adds = name.startswith("+") or bool(last_line)
        flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if adds else os.O_TRUNC)
        self._fd = STDOUT if path == "-" else os.open(path, flags, 0o666)
        if not adds:
            self._write(_HEADING)
        elif last_line and not last_line.endswith(b"\n"):  # a crash cut it short
            self._write(b"\n")

    def record(self, entry: JoblogEntry) -> None:
        status = entry.outcome.exit_code or 0
        killer = entry.outcome.signal or 0
        if entry.outcome.timed_out:
            status, killer = -1, killer or signal.SIGTERM
        figures = entry.number, entry.began, entry.runtime, entry.bytes_in, entry.bytes_out
        line = b"%d\t:\t%.3f\t%10.3f\t%d\t%d\t%d\t%d\t" % (*figures, status, killer)
        self._write(line + entry.code.replace(b"\n", b"\0") + b"\n")

    def _read(self, path: str, reruns_failures: bool) -> bytes:
        """Note the jobs that have finished, and return the last line.

        A line that a crash cut short before its status does not count, so its job runs again.
        """
        line = b""
        with open(path, "rb") as file:
            for index, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), b"")):
                entry = re.match(_ENTRY, line)
                if not (index or entry or b"Seq\tHost\t" in line):
                    raise Refusal(f"{path} is not a joblog, so there is nothing to resume from.")
                if entry and (entry[2] == b"0\t0" or not reruns_failures):
                    self.finished.add(int(entry[1]))
        return line

    def _write(self, line: bytes) -> None:
        if self._fd == STDOUT:
            self._outlet.write(STDOUT, line)
            return
        # Not through the outlet: a slow reader of stdout must not delay the log.
        while line and self._fd is not None:
            line = line[os.write(self._fd, line) :]
