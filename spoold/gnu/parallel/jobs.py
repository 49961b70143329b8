"""Running parallel's jobs, and printing their output in the order that was asked for."""

import marshal
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain

from spoold.fanout.backlog import Backlog
from spoold.fanout.capture import most_captures
from spoold.fanout.outlet import STDERR, STDOUT
from spoold.fanout.pool import Pool, Stopped
from spoold.fanout.pool_job import Outcome
from spoold.fanout.progress import ProgressLine
from spoold.gnu.command import Command, Spawn, Spawner
from spoold.gnu.parallel.feed import Feed
from spoold.gnu.parallel.joblog import Joblog, JoblogEntry
from spoold.gnu.parallel.load import wait_for_host
from spoold.gnu.parallel.options import ParallelOptions
from spoold.gnu.parallel.output import JobOutput
from spoold.gnu.parallel.results import Results
from spoold.gnu.parallel.shell import Shell
from spoold.gnu.parallel.sources import Row
from spoold.gnu.parallel.template import Template, Values

_KILL_AFTER = 0.35  # as long as GNU's TERM, TERM, TERM, KILL takes

Input = tuple[list[Row], bytes]  # a job's arguments, and its block under --pipe


class Jobs:
    """One run of parallel: what its jobs share, and the order of their output.

    A job is in `_unprinted` from before its start until its output has been printed. Their number
    is limited, since each may hold descriptors. A job calls `ended` after its last try.
    """

    def __init__(
        self, pool: Pool, options: ParallelOptions, command: Template, results: Results | None
    ) -> None:
        self.pool = pool
        self.options = options
        self.command = command
        self.results = results
        self.tag = Template([options.tag], options, is_command=False) if options.tag else None
        self.workdir: Template | None = None
        if options.workdir:
            self.workdir = Template([options.workdir], options, is_command=False)
        self.reaper = Spawner(pool, _KILL_AFTER)
        self.reaper.environment[b"PARALLEL_PID"] = b"%d" % os.getpid()
        if options.tmpdir:
            self.reaper.environment[b"TMPDIR"] = os.fsencode(options.tmpdir)
        self.shell = Shell(self.reaper.environment, command.program)
        self._joblog = Joblog(pool.outlet, options.joblog, options) if options.joblog else None
        self._unprinted: dict[int, _Job] = {}  # in the order of input
        self._unfinished = 0
        self._total: int | None = None

    def run(self, inputs: Iterable[Input]) -> None:
        options, halt = self.options, self.options.halt
        numbered: Iterable[tuple[int, Input]] = enumerate(inputs, 1)
        if options.resumes:
            numbered = (job for job in numbered if not self._has_run(*job))
        if options.shows_total or halt.is_share:
            numbered = self._counted(numbered)
        progress = None
        if options.shows_progress:
            progress = ProgressLine(
                self.pool, self._total, lambda: (halt.done, halt.failed), options.shows_bar
            )
        room = most_captures(more_descriptors=2 if options.pipes else 0)
        with suppress(Stopped):
            for number, (rows, block) in numbered:
                self.pool.wait_for(lambda: len(self._unprinted) < room)
                self._await_turn()
                self._unfinished += 1
                job = self._unprinted[number] = _Job(self, number, rows, block)
                self.pool.start(job)
        self.pool.drain()
        for job in list(self._unprinted.values()):  # a halt has left gaps in the order
            self._print(job)
        if progress:
            progress.close(keep=True)

    def ended(self, job: "_Job", outcome: Outcome) -> None:
        """Print what may now be printed, and apply --halt."""
        self._unfinished -= 1
        if not self.options.keeps_order:
            self._print(job)
        while self.options.keeps_order and (oldest := next(iter(self._unprinted.values()), None)):
            self.pass_lines(oldest)
            if not oldest.entry:
                break
            self._print(oldest)
        halt = self.options.halt
        if word := halt.count(outcome, self._total or 0):
            self.pool.outlet.tell(f"this job {word}: {os.fsdecode(job.code)}")
        if halt.is_met and halt.is_now:
            self.pool.abort()
        elif halt.is_met:
            self.pool.stop()

    def pass_lines(self, job: "_Job") -> None:
        """Under --line-buffer, let the job's lines through if it is its turn."""
        options = self.options
        if not (options.passes_lines and job.capture):
            return
        if not options.keeps_order or job.number == next(iter(self._unprinted)):
            job.capture.pass_lines()

    def _await_turn(self) -> None:
        """Hold the next job back while a retry may need its slot, or while the host is busy."""
        options = self.options
        has_host_limits = (options.max_load or options.min_memory) and not options.is_dry_run
        if has_host_limits or options.tries > 1:
            self.pool.wait_for(lambda: self._unfinished < self.pool.jobs)
        if has_host_limits:
            wait_for_host(self.pool, options)

    def _print(self, job: "_Job") -> None:
        """Print a job that has ended, and only then log it: --resume must not lose its output."""
        del self._unprinted[job.number]
        if job.entry and job.capture:
            job.capture.write()
        if job.entry and self._joblog:
            self._joblog.record(job.entry)

    def _has_run(self, number: int, job_input: Input) -> bool:
        rows, _ = job_input
        if self._joblog and number in self._joblog.finished:
            return True
        if not self.results or self.options.reruns_failures:  # the files hold no exit status
            return False
        return self.results.files(rows, Values([*chain(*rows)], number, 1)).are_complete

    def _counted(self, numbered: Iterable[tuple[int, Input]]) -> Iterable[tuple[int, Input]]:
        """Read all the input to learn the total, and return it again."""
        backlog = Backlog()
        self._total = 0
        for job in numbered:
            backlog.append(marshal.dumps(job))
            self._total += 1
        return map(marshal.loads, backlog.drain())


class _Job(Command):
    """One command of parallel, through all its tries."""

    kill_after = _KILL_AFTER
    capture: JobOutput | None

    def __init__(self, jobs: Jobs, number: int, rows: list[Row], block: bytes) -> None:
        super().__init__(jobs.reaper)
        self.number = number
        self.code = b""
        self.entry: JoblogEntry | None = None  # set once its last try has ended
        self.timeout = jobs.options.timeout
        self._jobs = jobs
        self._rows = rows
        self._arguments = [*chain(*rows)]
        self._block = block
        self._block_size = len(block)
        self._feed: Feed | None = None
        self._started_at = 0.0
        self._tries_left = jobs.options.tries

    @property
    def _values(self) -> Values:
        return Values(self._arguments, self.number, self.slot)

    def describe(self) -> tuple[str, str]:
        command = self._jobs.command
        name = b"" if b"=" in command.program else os.path.basename(command.program)  # NAME=secret
        return os.fsdecode(name) or "parallel", os.fsdecode(command.render(self._values))

    def start(self, variables: dict[str, str]) -> None:
        options = self._jobs.options
        self.code = self._jobs.command.render(self._values)
        self._started_at = time.time()
        self.capture = self._new_capture()
        self._jobs.pass_lines(self)
        if options.traces:
            self.pool.outlet.write(STDERR, self.code + b"\n")
        if options.prints_command:
            show = self.capture.add if self.capture else self.pool.outlet.write
            show(STDOUT, self.code + b"\n")
        if options.is_dry_run:
            self.pool.release(self, None)
            self.ended(Outcome(0))
        else:
            super().start(variables)

    def launch(self) -> Spawn:
        jobs = self._jobs
        variables = {
            "PARALLEL_SEQ": str(self.number),
            "PARALLEL_JOBSLOT": str(self.slot),
            jobs.options.slot_variable: str(self.slot - 1),
        }
        cwd = os.fsdecode(jobs.workdir.render(self._values)) if jobs.workdir else None
        stdin = 0 if jobs.options.pipes else None  # the job of `sem` has no block
        if cwd:
            with suppress(OSError):  # the job then fails to start, and says why
                os.makedirs(cwd, exist_ok=True)
            variables["PWD"] = os.path.abspath(cwd)
        if self._block:
            self._feed = Feed(self.pool.loop, self._block)
            stdin = self._feed.stdin
        command = jobs.shell.command(self.code)
        if shortcut := jobs.shell.shortcut(self.code):
            return Spawn(shortcut, variables, cwd=cwd, stdin=stdin, fallback=command)
        return Spawn(command, variables, cwd=cwd, stdin=stdin)

    def ended(self, outcome: Outcome) -> None:
        if self._feed:
            self._feed.close()
        if self.pool.is_aborted:
            return
        if self.error:
            culprit = os.fsdecode(self.error.filename or self._jobs.shell.path)
            self.pool.outlet.tell(f"{culprit}: {self.error.strerror}")
        if outcome.timed_out:
            self.pool.outlet.tell(f"this job timed out: {os.fsdecode(self.code)}")
        self._tries_left -= 1
        is_final = self.error or self.is_cancelled or self.pool.is_stopped
        if outcome.failed and self._tries_left and not is_final:
            if self.capture:
                self.capture.forget()
            self.pool.add(self)
            return
        self._block = b""  # under -k the job itself may be kept for long
        if self.capture:
            self.capture.complete()
        runtime = time.time() - self._started_at
        printed = self.capture.length if self.capture else 0
        self.entry = JoblogEntry(
            self.number, self._started_at, runtime, self._block_size, printed, outcome, self.code
        )
        self._jobs.ended(self, outcome)

    def _new_capture(self) -> JobOutput | None:
        jobs = self._jobs
        if jobs.results and not jobs.options.is_dry_run:
            return jobs.results.capture(jobs.reaper, self._rows, self._values)
        if not jobs.options.is_grouped:
            return None
        return JobOutput(jobs.reaper, jobs.tag.render(self._values) + b"\t" if jobs.tag else b"")
