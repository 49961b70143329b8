"""`spoold run`: batches and scripts in the foreground."""

import heapq
import os
import time
from collections.abc import Iterator
from functools import partial

from spoold.config import environment
from spoold.fanout.capture import most_captures
from spoold.fanout.outlet import STDERR
from spoold.fanout.pool import UNLIMITED, Lender, Pool
from spoold.fanout.progress import ProgressLine
from spoold.fanout.reaper import Reaper
from spoold.fanout.run.plan import Plan, Step
from spoold.fanout.run.runners import RunnerHandle
from spoold.fanout.run.tally import Tally
from spoold.fanout.run.task import ForegroundTask
from spoold.model import batch
from spoold.model.task import Context, State


def run(plans: list[Plan], jobs: int | None, lender: Lender | None, is_quiet: bool) -> bool:
    """Run the plans side by side, each through its own stages, and tell whether all succeeded."""
    tally = Tally(sum(plan.length for plan in plans))
    with Pool(UNLIMITED if jobs == 0 else jobs, lender) as pool:
        reaper = Reaper(pool, max(plan.options.kill_after for plan in plans))
        shows_progress = os.isatty(STDERR) and not is_quiet
        progress = ProgressLine(pool, tally.total, tally.progress) if shows_progress else None
        idle: list[RunnerHandle] = []
        try:
            _Run(reaper, idle, tally, is_quiet).start_all(plans)
        finally:
            while idle:
                idle[0].close()
            if pool.is_aborted:
                pool.settle()
            elif pool.is_stopped:
                pool.drain()
            if progress:
                progress.close(keep=False)
            if not (is_quiet and tally.all_succeeded):
                pool.outlet.write(STDERR, tally.summary().encode())
    return tally.all_succeeded


def _callers_context() -> Context:
    """Return what tasks take over from the caller. They inherit its user and its limits anyway."""
    umask = os.umask(0o077)  # it can be read only by setting it
    os.umask(umask)
    return Context(os.getegid(), os.getgroups(), os.getcwd(), environment.original_text(), umask)


class _Cursor:
    """Holds how far one plan has come through its stages."""

    def __init__(self, order: int, plan: Plan) -> None:
        self.order = order
        self.plan = plan
        self.stages = plan.stages()
        self.stage = 0
        self.steps: Iterator[Step] = iter(())
        self.unfinished = 0  # tasks of this stage that have been offered, and have not ended
        self.first_bad_stage: int | None = None


class _Run:
    """Offers the pool the next task of each plan, the highest priority first.

    Each plan has at most one step on offer, so a long batch is never held whole. A plan goes on to
    its next stage once all the tasks of the last have ended.
    """

    def __init__(
        self, reaper: Reaper, idle: list[RunnerHandle], tally: Tally, is_quiet: bool
    ) -> None:
        self._reaper = reaper
        self._idle = idle
        self._pool = reaper.pool
        self._tally = tally
        self._is_quiet = is_quiet
        self._context = _callers_context()
        self._plans_left = 0
        # A heap of each plan's next step, sorted by its rank and then by the plan's order.
        self._offers: list[tuple[tuple[bool, int], int, Step, _Cursor]] = []

    def start_all(self, plans: list[Plan]) -> None:
        now = time.time()
        self._plans_left = len(plans)
        for order, plan in enumerate(plans):
            begin = partial(self._next_stage, _Cursor(order, plan))
            self._pool.loop.call_later(plan.options.not_before(now) - now, begin)
        room = most_captures(more_descriptors=1)  # a runner has two sockets
        self._pool.jobs = min(self._pool.jobs, room)
        while True:
            self._pool.wait_for(lambda: self._offers or not self._plans_left)
            if not self._offers:
                return
            self._pool.wait_for(lambda: len(self._pool.running) <= room)  # weight 0 needs no slot
            *_, step, cursor = heapq.heappop(self._offers)
            self._offer(cursor)
            over = partial(self._task_over, cursor)
            task = ForegroundTask(
                self._reaper, self._idle, step, self._context, self._is_quiet, over
            )
            self._pool.start(task)

    def _offer(self, cursor: _Cursor) -> None:
        if step := next(cursor.steps, None):
            cursor.unfinished += 1
            heapq.heappush(self._offers, (step.rank(), cursor.order, step, cursor))

    def _task_over(self, cursor: _Cursor, state: State, label: str, reason: str | None) -> None:
        self._tally.add(state, label, reason)
        if state != State.SUCCEEDED:
            cursor.first_bad_stage = cursor.first_bad_stage or cursor.stage
        cursor.unfinished -= 1
        if not cursor.unfinished and not self._pool.is_stopped:
            self._next_stage(cursor)

    def _next_stage(self, cursor: _Cursor) -> None:
        for stage, steps in cursor.stages:
            keep_going = cursor.plan.options.keep_going
            if not (reason := batch.why_skipped(stage, cursor.first_bad_stage, keep_going)):
                cursor.stage = stage
                cursor.steps = steps
                self._offer(cursor)
                return
            what = f"stage {stage} of {cursor.plan.path}"
            self._tally.add(State.SKIPPED, what, reason, tasks=sum(1 for _ in steps))
        self._plans_left -= 1
