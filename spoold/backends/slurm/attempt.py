"""Seeing one attempt through Slurm: submit its job, follow it, and tell how it ended."""

import errno
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from spoold.backends.slurm import commands, folder, receipt, request, results
from spoold.backends.slurm.commands import Answer, Steps
from spoold.backends.slurm.folder import Folder
from spoold.backends.slurm.lookout import Lookout, Sight
from spoold.backends.slurm.mirror import node_quarter
from spoold.backends.slurm.receipt import Receipt
from spoold.backends.slurm.roll import ENDS, Entry
from spoold.backends.slurm.site import RETRY, Site
from spoold.config.file import Slurm
from spoold.errors import Refusal
from spoold.loop import Coroutine
from spoold.model.launch import Launch, Result

_FASTEST_LOOK, _SLOWEST_LOOK = 0.05, 1.0
_LOOKS_A_SECOND = 200  # for all jobs together
_LAST_RESORT = 30.0  # past kill_after, a cancelled job is left to Slurm's own force
_MISCONFIGURED = (errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.ENOENT, errno.ENAMETOOLONG)


class Attempt:
    def __init__(
        self, site: Site, handle: str, receipt_path: str, report: Callable[[Result], object]
    ) -> None:
        self._site = site
        self._roll = site.roll
        self._handle = handle
        self._name = os.path.basename(handle)
        self._receipt_path = receipt_path
        self._report = report
        self._id: str | None = None
        self._answer = Answer()  # of sbatch, which may have made the job though it failed
        self._may_be_in_slurm = False
        self._has_begun = False
        self._is_cancelled = False
        self._heeded_at: float | None = None  # when Slurm was first told so
        self._next_signal = 0.0

    def start(self, job: Launch, payload: bytes, settings: Slurm) -> None:
        self._site.loop.begin(self._see_through(self._start(job, payload, settings)))

    def adopt(self) -> None:
        self._site.loop.begin(self._see_through(self._adopt()))

    def cancel(self) -> None:
        self._is_cancelled = True

    def release(self) -> None:
        tidying = self._site.tidy(self._handle, self._receipt_path, self._may_be_in_slurm)
        self._site.loop.begin(tidying)

    def describe(self) -> dict[str, str]:
        entry = self._roll.entry(self._name)
        facts = {"job": self._id or "being submitted"}
        if entry and entry.node:
            facts["node"] = entry.node
        elif entry and entry.state == "PENDING" and not self._has_begun:
            facts["pending"] = "not yet scheduled" if entry.reason == "None" else entry.reason
        if problem := self._roll.problem or (not self._id and self._answer.problem):
            facts["slurm"] = problem
        return facts

    def _see_through(self, steps: Steps[Result]) -> Coroutine:
        yield None  # never report from within a method of the back end
        result = yield from steps
        self._roll.remove(self._name)
        if self._is_cancelled and result.ending in ("lost", "postponed"):
            result = result._replace(ending="cancel", problem=None)
        self._report(result)

    def _start(self, job: Launch, payload: bytes, settings: Slurm) -> Steps[Result]:
        uid = job.credentials[0] if job.credentials else os.geteuid()
        issued = Receipt(self._handle, uid, job.output, job.max_output, job.kill_after, time.time())
        try:
            yield from self._site.clerk(self._handle).do(
                partial(self._prepare, job, payload, issued)
            )
        except Refusal as refusal:
            return Result("error", str(refusal))
        except OSError as error:
            problem = f"{os.path.dirname(error.filename or self._handle)}: {error.strerror}"
            return Result("error" if error.errno in _MISCONFIGURED else "postponed", problem)
        del payload  # it may be large, and the job long
        with self._site.place_in_line() as is_first:
            yield lambda: is_first() or self._is_cancelled
            if self._is_cancelled:
                return Result("cancel")
            self._answer = yield from self._submit(job, settings)
        if printed := re.search(r"^[0-9]+(?=;|$)", self._answer.output, re.MULTILINE):
            self._learn_id(printed[0])
        return (yield from self._follow(issued))

    def _prepare(self, job: Launch, payload: bytes, issued: Receipt) -> None:
        Folder(self._handle, issued.uid).prepare(job, payload, node_quarter(job.max_output))
        receipt.write(self._receipt_path, issued)

    def _submit(self, job: Launch, settings: Slurm) -> Steps[Answer]:
        argv = [*request.sbatch(settings, job, self._name), *request.placing(self._handle)]
        return commands.run(
            self._site.loop, argv, job.credentials, request.WRAPPER, SPOOLD_FOLDER=self._handle
        )

    def _adopt(self) -> Steps[Result]:
        issued, self._id = receipt.read(self._receipt_path)
        if issued:
            return (yield from self._follow(issued))
        if (yield from self._site.clerk(self._handle).do(partial(folder.abandon, self._handle))):
            self._may_be_in_slurm = True
            return Result("lost", f"the record of its Slurm job, {self._receipt_path}, is gone")
        return Result("postponed")

    def _learn_id(self, job_id: str) -> None:
        self._id = job_id
        with suppress(OSError):
            receipt.add_id(self._receipt_path, job_id)

    def _follow(self, issued: Receipt) -> Steps[Result]:
        lookout, clerk = Lookout(issued), self._site.clerk(self._handle)
        self._roll.add(self._name, issued.uid)
        due_in_slurm = last_news = time.monotonic()
        while True:
            # Slurm's word first: a job writes its result before it ends.
            entry = self._roll.entry(self._name)
            is_over = entry.state in ENDS if entry else self._roll.taken_at > due_in_slurm
            if entry and not self._id:
                self._learn_id(entry.id)
            withdraw = is_over or self._is_cancelled or self._answer.is_refusal
            try:
                sight = yield from clerk.do(partial(lookout.look, withdraw))
            except OSError as error:
                if is_over and self._is_cancelled:
                    return Result("cancel")
                yield from self._wait_out(error, issued)
                continue
            if sight.is_withdrawn:
                return self._never_ran(entry, is_over)._replace(note=sight.complaint)
            if sight.has_begun and not self._has_begun:
                # A request that timed out can still make its job after squeue found none.
                self._has_begun, is_over = True, is_over and bool(entry)
                due_in_slurm = last_news = time.monotonic()
                self._roll.hurry()
            if result := self._conclude(sight, entry, is_over and not sight.is_behind):
                return result
            if self._has_begun:  # else the next look withdraws a cancelled job
                yield from self._pass_on_cancel(issued)
            last_news = time.monotonic() if sight.has_printed else last_news
            if not sight.is_behind:
                yield from self._rest(quiet_for=time.monotonic() - last_news)

    def _conclude(self, sight: Sight, entry: Entry | None, is_over: bool) -> Result | None:
        result = sight.result
        if result and not results.needs_slurm(result):
            return result
        if is_over:
            explained = results.explained(result, self._id, entry)
            return explained if result else explained._replace(note=sight.complaint)
        if result:
            self._roll.hurry()
        return None

    def _never_ran(self, entry: Entry | None, is_over: bool) -> Result:
        self._may_be_in_slurm = True
        if self._is_cancelled:
            return Result("cancel")
        if self._id and is_over:
            return results.never_began(self._id, entry, os.path.dirname(self._handle))
        return Result("error" if self._answer.is_refusal else "postponed", self._answer.problem)

    def _pass_on_cancel(self, issued: Receipt) -> Coroutine:
        """To the wrapper alone, which gives the task its kill_after where Slurm would not."""
        if self._is_cancelled and time.monotonic() >= self._next_signal:
            self._heeded_at = self._heeded_at or time.monotonic()
            is_overdue = time.monotonic() > self._heeded_at + issued.kill_after + _LAST_RESORT
            is_gentle = self._has_begun and not is_overdue
            flags = ["--state=RUNNING", "--batch", "--signal=USR1"] if is_gentle else []
            if (yield from self._site.scancel(self._handle, *flags)).problem:
                self._heeded_at = None
            self._next_signal = time.monotonic() + RETRY
            self._roll.hurry()

    def _rest(self, quiet_for: float) -> Coroutine:
        interval = min(max(quiet_for / 10, _FASTEST_LOOK), _SLOWEST_LOOK)
        if (beat := len(self._roll) / _LOOKS_A_SECOND) > interval:
            interval = beat - time.monotonic() % beat  # all at once, which takes few turns
        was = self._is_cancelled
        yield from commands.pause(self._site.loop, interval, lambda: self._is_cancelled != was)

    def _wait_out(self, error: OSError, issued: Receipt) -> Coroutine:
        problem = f"{error.strerror}. Its tasks wait for it."
        self._site.health.report(os.path.dirname(self._handle), problem, lasting=3 * _SLOWEST_LOOK)
        yield from self._pass_on_cancel(issued)
        yield from commands.pause(self._site.loop, _SLOWEST_LOOK)
