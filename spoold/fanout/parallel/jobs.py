"""Running parallel's jobs, and printing their output in the order that was asked for."""

import marshal
import os
import time
from collections.abc import Iterable
from contextlib import suppress

from spoold.fanout.backlog import Backlog
from spoold.fanout.capture import Capture, most_captures
from spoold.fanout.child import Child
from spoold.fanout.family import Family, Spawn
from spoold.fanout.outlet import STDOUT
from spoold.fanout.parallel.joblog import Joblog
from spoold.fanout.parallel.options import Options
from spoold.fanout.parallel.shell import Shell
from spoold.fanout.parallel.sources import Row
from spoold.fanout.parallel.template import Template, Values
from spoold.fanout.pool import Outcome, Pool, Stopped
from spoold.fanout.progress import Progress

_KILL_AFTER = 0.35  # as long as GNU's TERM, TERM, TERM, KILL takes


class Jobs:
    def __init__(self, pool: Pool, options: Options, template: Template) -> None:
        self.pool = pool
        self.options = options
        self.template = template
        self.family = Family(pool, _KILL_AFTER)
        self.shell = Shell(self.family.environment, template.program)
        self._joblog = None if options.joblog is None else Joblog(pool.outlet, options.joblog)
        self._unprinted: dict[int, _Job] = {}
        self._oldest = 1
        self._total = 0

    def run(self, groups: Iterable[Row]) -> None:
        options, halt = self.options, self.options.halt
        progress = None
        if options.shows_progress or halt.is_share:
            groups = self._counted(groups)
        if options.shows_progress:
            progress = Progress(
                self.pool, self._total, lambda: (halt.done, halt.failed), options.shows_bar
            )
        room = most_captures()
        with suppress(Stopped):
            for number, arguments in enumerate(groups, 1):
                self.pool.wait_for(lambda: len(self._unprinted) < room)
                job = _Job(self, number, arguments)
                self._unprinted[number] = job
                self._pass_lines(job)
                self.pool.start(job)
        self.pool.drain()
        for job in self._unprinted.values():  # a halt has left gaps in the order
            job.print()
        if progress:
            progress.close(keep=True)

    def ended(self, job: "_Job", outcome: Outcome) -> None:
        if self._joblog:
            output = job.capture.length if job.capture else 0
            self._joblog.record(job.number, job.began, output, outcome, job.code)
        if not self.options.keeps_order:
            self._unprinted.pop(job.number).print()
        while self.options.keeps_order and (oldest := self._unprinted.get(self._oldest)):
            self._pass_lines(oldest)
            if not oldest.is_over:
                break
            self._unprinted.pop(self._oldest).print()
            self._oldest += 1
        halt = self.options.halt
        if word := halt.count(outcome, self._total):
            self.pool.outlet.tell(f"this job {word}: {os.fsdecode(job.code)}")
        if halt.is_met:
            (self.pool.abort if halt.is_now else self.pool.stop)()

    def _pass_lines(self, job: "_Job") -> None:
        has_its_turn = not self.options.keeps_order or job.number == self._oldest
        if self.options.passes_lines and job.capture and has_its_turn:
            job.capture.pass_lines()

    def _counted(self, groups: Iterable[Row]) -> Iterable[Row]:
        backlog = Backlog()
        for group in groups:
            backlog.append(marshal.dumps(group))
            self._total += 1
        return map(marshal.loads, backlog.drain())


class _Job(Child):
    kill_after = _KILL_AFTER

    def __init__(self, jobs: Jobs, number: int, arguments: Row) -> None:
        super().__init__(jobs.family)
        self.number = number
        self.code = b""
        self.began = 0.0
        self.is_over = False
        self.timeout = jobs.options.timeout
        self._jobs = jobs
        self._arguments = arguments
        self._tries_left = jobs.options.tries
        if jobs.options.is_grouped:
            tag = b" ".join(arguments) + b"\t" if jobs.options.tags else b""
            self.capture = Capture(jobs.family, tag)

    def describe(self) -> tuple[str, str]:
        program = self._jobs.template.program
        name = b"" if b"=" in program else os.path.basename(program)  # NAME=secret
        return os.fsdecode(name) or "parallel", os.fsdecode(self._render())

    def start(self, variables: dict[str, str]) -> None:
        self.code, self.began = self._render(), time.time()
        if not self._jobs.options.is_dry_run:
            super().start(variables)
            return
        if self.capture:
            self.capture.add(STDOUT, self.code + b"\n")
        else:
            self.pool.outlet.write(STDOUT, self.code + b"\n")
        self.pool.release(self, None)
        self.ended(Outcome(0))

    def launch(self) -> Spawn:
        shell = self._jobs.shell
        variables = {"PARALLEL_SEQ": str(self.number), "PARALLEL_JOBSLOT": str(self.slot)}
        through_shell = shell.command(self.code)
        if shortcut := shell.shortcut(self.code):
            return Spawn(shortcut, variables, fallback=through_shell)
        return Spawn(through_shell, variables)

    def ended(self, outcome: Outcome) -> None:
        if self.pool.is_aborted:
            return
        if self.error:
            self.pool.outlet.tell(f"{os.fsdecode(self._jobs.shell.path)}: {self.error.strerror}")
        if outcome.timed_out:
            self.pool.outlet.tell(f"this job timed out: {os.fsdecode(self.code)}")
        self._tries_left -= 1
        if outcome.failed and self._tries_left and not (self.error or self.pool.is_stopped):
            if self.capture:
                self.capture.forget()
            self.pool.add(self)
        else:
            self.is_over = True
            self._jobs.ended(self, outcome)

    def print(self) -> None:
        if self.capture and self.is_over:
            self.capture.write()

    def _render(self) -> bytes:
        return self._jobs.template.render(Values(self._arguments, self.number, self.slot))
