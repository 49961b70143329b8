"""Seeing one attempt through Slurm: submit its job, follow it, and tell how it ended."""

import errno
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from spoold.backends.slurm import commands, job_dir, receipt, request, results
from spoold.backends.slurm.backoff import Backoff
from spoold.backends.slurm.cluster import RETRY, Cluster
from spoold.backends.slurm.commands import SlurmReply
from spoold.backends.slurm.job_dir import JobDir
from spoold.backends.slurm.job_dir_poller import JobDirPoller, JobDirState
from spoold.backends.slurm.mirror import node_quarter
from spoold.backends.slurm.receipt import Receipt
from spoold.backends.slurm.squeue_poller import ENDS, SqueueEntry, SqueuePoller
from spoold.config.file import Slurm
from spoold.errors import Refusal
from spoold.model.launch import Launch, Result
from spoold.system.loop import Coroutine, Flag, Steps

_FASTEST_POLL, _SLOWEST_POLL = 0.05, 1.0
_POLLS_A_SECOND = 200  # of all jobs' directories together
_LAST_RESORT = 30.0  # past kill_after, a cancelled job is left to Slurm's own force
_MISCONFIGURED = (errno.EACCES, errno.EPERM, errno.ENOTDIR, errno.ENOENT, errno.ENAMETOOLONG)
_NO_SHARED_COPY = (
    "it locks its own file, and on Slurm each run has a copy of its own. "
    "Use the option lock=NAME in place of that, or submit it from a shared directory"
)
_SUBMITTED = re.compile(r"^([0-9]+)(?:;(\S+))?$", re.MULTILINE)  # the id, and its cluster


class SlurmJob:
    """One attempt, as a coroutine that reports its result exactly once.

    It holds what is known of the job so far. It submits at most once, and only after the receipt
    is on disk. `SlurmBackend` calls `start` or `adopt`, and `release` once the result is stored.
    """

    def __init__(
        self, cluster: Cluster, handle: str, receipt_path: str, report: Callable[[Result], object]
    ) -> None:
        self._cluster = cluster
        self._io = cluster.io(handle)
        self._handle = handle
        self._name = os.path.basename(handle)
        self._receipt_path = receipt_path
        self._report = report
        self._clusters: str | None = None
        self._id: str | None = None
        self._reply = SlurmReply()  # of sbatch, which may have made the job though it failed
        self._may_be_in_slurm = False
        self._has_begun = False
        self._is_cancelled = False
        self._signalled_at: float | None = None  # when Slurm first took a cancel
        self._next_signal = 0.0
        self._wake = Flag()  # ends the pause between two polls

    def start(self, launch: Launch, payload: bytes, settings: Slurm, backoff: Backoff) -> None:
        self._cluster.loop.begin(self._see_through(self._start(launch, payload, settings, backoff)))

    def adopt(self) -> None:
        self._cluster.loop.begin(self._see_through(self._adopt()))

    def cancel(self) -> None:
        self._wake.set()
        self._is_cancelled = True

    def release(self) -> None:
        tidying = self._cluster.tidy(self._handle, self._receipt_path, self._may_be_in_slurm)
        self._cluster.loop.begin(tidying)

    def describe(self) -> dict[str, str]:
        """Return what `show` says of the job."""
        entry = self._squeue.entry(self._name)
        facts = {"job": self._id or "being submitted"}
        if self._clusters:
            facts["cluster"] = self._clusters
        if entry and entry.node:
            facts["node"] = entry.node
        elif entry and entry.state == "PENDING" and not self._has_begun:
            facts["pending"] = "not yet scheduled" if entry.reason == "None" else entry.reason
        if problem := self._squeue.problem or (not self._id and self._reply.problem):
            facts["slurm"] = problem
        return facts

    @property
    def _squeue(self) -> SqueuePoller:
        return self._cluster.squeue(self._clusters)

    def _see_through(self, steps: Steps[Result]) -> Coroutine:
        yield None  # never report from within a method of the back end
        result = yield from steps
        self._squeue.remove(self._name)
        if self._is_cancelled and result.ending in ("lost", "postponed"):
            result = result._replace(ending="cancel", problem=None)
        self._report(result)

    def _start(
        self, launch: Launch, payload: bytes, settings: Slurm, backoff: Backoff
    ) -> Steps[Result]:
        if launch.locks_itself:
            return Result("error", _NO_SHARED_COPY)
        began, self._clusters = time.monotonic(), request.clusters(settings)
        try:
            issued = yield from self._io.do(partial(self._prepare, launch, payload))
        except Refusal as refusal:
            return Result("error", str(refusal))
        except OSError as error:
            problem = f"{os.path.dirname(error.filename or self._handle)}: {error.strerror}"
            if error.errno in _MISCONFIGURED:
                return Result("error", problem)
            backoff.record(problem)
            return Result("postponed", problem)
        del payload  # it may be large, and the job long
        with self._cluster.place_in_line() as is_first:
            yield lambda: is_first() or self._is_cancelled
            if self._is_cancelled:
                return Result("cancel")
            if backoff.refused_at > began:  # it would be refused too, or overtake the one that was
                return Result("postponed", backoff.problem)
            self._reply = yield from self._submit(launch, settings)
        backoff.record(self._reply.problem if self._reply.is_transient else None)
        if printed := _SUBMITTED.search(self._reply.output):
            self._clusters = self._clusters and (printed[2] or self._clusters)
            self._learn_id(printed[1])
        return (yield from self._follow(issued))

    def _prepare(self, launch: Launch, payload: bytes) -> Receipt:
        uid = launch.credentials[0] if launch.credentials else os.geteuid()
        limit = job_dir.prepare_parent(self._handle, launch.max_output)
        JobDir(self._handle, uid).prepare(launch, payload, node_quarter(limit))
        facts = uid, launch.output, limit, launch.kill_after, time.time()
        issued = Receipt(self._handle, *facts, self._clusters, launch.file)
        receipt.write(self._receipt_path, issued)
        return issued

    def _submit(self, launch: Launch, settings: Slurm) -> Steps[SlurmReply]:
        minutes = (yield from self._cluster.max_time(settings)) if launch.timeout else None
        argv = request.sbatch(settings, launch, self._name, minutes) + request.placing(self._handle)
        given = commands.environment()  # so that the wrapper can tell what a site has added
        variables = {f"SPOOLD_GIVEN_{name}": value for name, value in given.items()}
        variables["SPOOLD_FOLDER"] = self._handle
        loop, who = self._cluster.loop, launch.credentials
        return (yield from commands.run(loop, argv, who, request.WRAPPER, **variables))

    def _adopt(self) -> Steps[Result]:
        issued, self._id = receipt.read(self._receipt_path)
        if issued:
            self._clusters = issued.clusters
            return (yield from self._follow(issued))
        if (yield from self._io.do(partial(job_dir.abandon, self._handle))):
            self._may_be_in_slurm = True
            return Result("lost", f"the record of its Slurm job, {self._receipt_path}, is gone")
        return Result("postponed")

    def _learn_id(self, job_id: str) -> None:
        self._id = job_id
        with suppress(OSError):
            receipt.add_id(self._receipt_path, job_id, self._clusters)

    def _follow(self, issued: Receipt) -> Steps[Result]:
        poller, squeue = JobDirPoller(issued), self._squeue
        squeue.add(self._name, issued.uid)
        listed_from = last_news = time.monotonic()
        while True:
            # Look at squeue before the directory: a job writes its result before it ends.
            entry = squeue.entry(self._name)
            is_over = entry.state in ENDS if entry else squeue.taken_at > listed_from
            if entry and not self._id:
                self._learn_id(entry.id)
            withdraw = is_over or self._is_cancelled or self._reply.had_no_effect
            try:
                found = yield from self._io.do(partial(poller.poll, withdraw))
            except OSError as error:
                if is_over and self._is_cancelled:
                    return Result("cancel")
                yield from self._wait_out(error, issued)
                continue
            if found.is_withdrawn:
                return self._never_ran(entry, is_over)._replace(note=found.complaint)
            if found.has_begun and not self._has_begun:
                # A request that timed out can still make its job after squeue found none.
                self._has_begun = True
                is_over = is_over and bool(entry)
                listed_from = last_news = time.monotonic()
                squeue.hurry()
            if result := self._conclude(found, entry, is_over and not found.is_behind):
                return (yield from self._io.do(partial(poller.finish, result)))
            if self._has_begun:  # else the next poll withdraws a cancelled job
                yield from self._pass_on_cancel(issued)
            last_news = time.monotonic() if found.has_printed else last_news
            if not found.is_behind:
                yield from self._pause(quiet_for=time.monotonic() - last_news)

    def _conclude(
        self, found: JobDirState, entry: SqueueEntry | None, is_over: bool
    ) -> Result | None:
        result = found.result
        if result and not results.needs_slurm(result):
            return result
        if is_over:
            explained = results.explained(result, self._id, entry)
            return explained if result else explained._replace(note=found.complaint)
        if result:
            self._squeue.hurry()
        return None

    def _never_ran(self, entry: SqueueEntry | None, is_over: bool) -> Result:
        self._may_be_in_slurm = not self._reply.had_no_effect
        if self._is_cancelled:
            return Result("cancel")
        if self._id and is_over:
            return results.never_began(self._id, entry, os.path.dirname(self._handle))
        is_final = self._reply.problem and not self._reply.is_transient
        return Result("error" if is_final else "postponed", self._reply.problem)

    def _pass_on_cancel(self, issued: Receipt) -> Coroutine:
        """Signal the wrapper alone, which gives the task its kill_after where Slurm would not."""
        if self._is_cancelled and time.monotonic() >= self._next_signal:
            self._signalled_at = self._signalled_at or time.monotonic()
            is_overdue = time.monotonic() > self._signalled_at + issued.kill_after + _LAST_RESORT
            is_gentle = self._has_begun and not is_overdue
            flags = ["--state=RUNNING", "--batch", "--signal=USR1"] if is_gentle else []
            if (yield from self._cluster.scancel(self._handle, self._clusters, *flags)).problem:
                self._signalled_at = None
            self._next_signal = time.monotonic() + RETRY
            self._squeue.hurry()

    def _pause(self, quiet_for: float) -> Coroutine:
        interval = min(max(quiet_for / 10, _FASTEST_POLL), _SLOWEST_POLL)
        if (period := len(self._squeue) / _POLLS_A_SECOND) > interval:
            interval = period - time.monotonic() % period  # all jobs then poll in one turn
        self._wake.clear()
        yield from self._cluster.loop.sleep(interval, self._wake)

    def _wait_out(self, error: OSError, issued: Receipt) -> Coroutine:
        directory = os.path.dirname(self._handle)
        problem = f"{error.strerror}. Its tasks wait for it."
        self._cluster.health.report(directory, problem, lasting=3 * _SLOWEST_POLL)
        yield from self._pass_on_cancel(issued)
        yield self._cluster.loop.after(_SLOWEST_POLL)
