"""Any order of submitting, finishing, waiting, commanding, failing to commit and crashing.

The rules are worked out here afresh from the rows, and know nothing of holds, lines or waking.
"""

import shutil
import tempfile
from collections import Counter
from contextlib import ExitStack, nullcontext, suppress
from datetime import datetime
from math import inf
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from spoold.errors import Refusal
from spoold.model.launch import Result
from spoold.model.schedule import order
from spoold.model.task import State
from spoold.scheduler import reasons
from spoold.store import batches
from spoold.store.history import History
from tests.rigs import store
from tests.rigs.simulation import SUCCESS, Simulation

pytestmark = pytest.mark.slow

SLOTS = {"default": 3, "rated": 2, "hourly": 1}
STARTS, SPAN = 2, 30
CONFIG = f"""
slots = 3
[queues.rated]
slots = 2
rate = "{STARTS}/{SPAN}s"
[queues.hourly]
slots = 1
window = {[f"{hour}:00-{hour}:02" for hour in range(24)]}
"""
MIDNIGHT = datetime(2030, 1, 15).timestamp()

OPTIONS = st.fixed_dictionaries(
    {
        "queue": st.sampled_from(["default", "default", "rated", "hourly"]),
        "user": st.sampled_from([1, 1, 2]),
    },
    optional={
        "weight": st.integers(0, 4),
        "priority": st.integers(-1, 1),
        "retries": st.integers(0, 2),
        "delay": st.just(15.0),
        "unique": st.just("key"),
        "keep_going": st.booleans(),
        "lock": st.lists(st.sampled_from("abc"), min_size=1, max_size=2),
    },
)
RESULTS = st.sampled_from(
    [
        SUCCESS,
        SUCCESS,
        Result("exit", exit_code=1),
        Result("timeout", signal=15),
        Result("lost", "gone"),
        Result("postponed"),
    ]
)
PICK = st.integers(0, 1000)
FAILS = st.sampled_from([False] * 7 + [True])


def locks(task):
    return {(task.uid, name) for name in task.lock_names}


def weight(task):
    return min(task.weight, SLOTS[task.queue])


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(prefix="spoold-model-"))
        self.usual_piece, reasons.PIECE = reasons.PIECE, 2  # so that crashes fall between pieces
        self.accepted = set()
        self.successes = Counter()
        self.waits = {}  # by the id of the task that waits: its stack, and its waiter
        self.sim = Simulation(self.root, CONFIG, MIDNIGHT, self.hear)
        self.sim.db.run("CREATE TABLE rated_starts (at)")  # so that a rollback takes them back

    # What happens

    @rule(options=OPTIONS, stages=st.lists(st.integers(1, 3), max_size=2), after=st.none() | PICK)
    def submit(self, options, stages, after):
        needs = [self.pick(after).id] if after is not None and self.accepted else []
        source = "wait\n".join(":\n" * size for size in stages).encode() or b":"
        self.sim.submit(source, needs, name="b.tasks" if stages else "a.sh", **options)

    @rule(options=st.lists(OPTIONS, min_size=2, max_size=5))
    def submit_a_burst(self, options):
        for each in options:
            self.sim.submit(**each)
        self.settle()

    @rule(fails=FAILS)
    def take_one_turn(self, fails):
        with self.sim.full_disk() if fails else nullcontext():
            self.sim.dispatcher.turn()
        if fails:
            self.sim.pass_time(1)  # it rests for that long

    @rule(seconds=st.sampled_from([0, 0, 10, 50, 1800]))
    def settle(self, seconds=0):
        was_open = self.is_in_window()
        self.sim.pass_time(seconds)
        if seconds and (was_open or seconds > 120):  # only the patrol notices that a window closes
            self.sim.dispatcher.wake()
            self.sim.settle()
        self.resume_lenders()
        self.require_no_idle_slot()

    @precondition(lambda self: self.working())
    @rule(which=PICK, result=RESULTS)
    def finish(self, which, result):
        self.sim.finish(self.working()[which % len(self.working())], result)

    @precondition(lambda self: self.working())
    @rule(which=PICK, other=PICK)
    def wait_inside_a_task(self, which, other):
        lender, stack = self.working()[which % len(self.working())], ExitStack()
        token = self.sim.running[lender].attempt.token
        if token not in self.sim.results:
            with suppress(Refusal):
                watch = self.sim.scheduler.waits.watch([self.pick(other).id], [token])
                self.waits[lender] = stack, stack.enter_context(watch)

    @precondition(lambda self: self.accepted)
    @rule(which=PICK, action=st.sampled_from(["cancel", "retry", "retry"]), fails=FAILS)
    def command(self, which, action, fails):
        before = self.sim.everything()
        with self.sim.full_disk() if fails else nullcontext(), self.sim.db.transaction():
            try:
                getattr(self.sim.scheduler, action)(self.pick(which))
            except Refusal:
                assert self.sim.everything() == before

    @precondition(lambda self: self.accepted)
    @rule(which=PICK, priority=st.integers(-1, 1))
    def change_a_priority(self, which, priority):
        with suppress(Refusal):
            store.complete(self.sim.scheduler.prioritize(self.pick(which), priority))

    @rule(queue=st.sampled_from(list(SLOTS)), paused=st.sampled_from([True, False, False]))
    def pause(self, queue, paused):
        self.sim.scheduler.queues.pause([queue], inf if paused else 0)

    @rule()
    def crash_and_recover(self):
        running = {task: each.attempt for task, each in self.sim.running.items()}
        for lender in list(self.waits):
            self.waits.pop(lender)[0].close()
        self.sim.restart()
        assert {task: each.attempt for task, each in self.sim.running.items()} == running

    # The rules

    def hear(self, event):
        task, later = event.task, self.sim.db.on_commit
        if event.what == "accepted":
            later(lambda: self.accepted.add(task.id))
        if event.what == "ended" and task.state == State.SUCCEEDED:
            later(lambda: self.successes.update([task.id]))
        if event.what == "started":
            self.require_its_turn(task)
            if task.queue == "rated" and task.weight:
                self.sim.db.run("INSERT INTO rated_starts VALUES (?)", self.sim.clock.now)

    def require_its_turn(self, task):
        rows = self.sim.everything()
        others = [t for t in rows if t.state == State.RUNNING and t.kind != "batch"]
        others = [each for each in others if each.id != task.id]
        assert self.is_due(task, rows)
        assert not any(locks(task) & locks(other) for other in others)
        is_awaited = self.sim.scheduler.waits.is_awaited(task)
        assert is_awaited or not self.is_behind_for_a_lock(task, rows)
        if not task.weight:
            return
        assert self.is_open(task.queue)
        beside = [each for each in others if each.queue == task.queue]
        working = [each for each in beside if not is_awaited or each.id not in self.waits]
        assert sum(map(weight, [task, *working])) <= SLOTS[task.queue]

        def share(rival):
            return sum(weight(each) for each in beside if each.submitter == rival.submitter)

        for rival in [] if is_awaited else self.startable(rows, task.queue):
            if rival.weight and not rival.hold:  # one that a lock has just freed joins next turn
                assert (-task.priority, share(task)) <= (-rival.priority, share(rival))
                assert rival.submitter != task.submitter or order(task) < order(rival)

    def require_no_idle_slot(self):
        rows = self.sim.everything()
        for queue, slots in SLOTS.items():
            startable = self.startable(rows, queue)
            assert all(each.weight for each in startable)
            if startable and self.is_open(queue, margin=0.2):
                taken = self.sim.scheduler.ledger.occupancy().taken[queue]
                heavy = [each for each in rows if each.queue == queue and each.state == "queued"]
                ahead = [each for each in heavy if self.sim.scheduler.waits.is_awaited(each)]
                first = max(each.priority for each in startable)
                # Within the margin of a rate, one may still be ready that is about to lose a lock.
                rivals = self.startable(rows, queue, margin=0.2)
                ahead += [each for each in rivals if each.priority >= first]
                assert taken + max(map(weight, ahead)) > slots

    def is_due(self, task, rows):
        """Whether its time, its dependencies and its stage allow it."""
        by_id = {each.id: each for each in rows}
        top = by_id[task.batch or task.id]
        needs = self.sim.db.column("SELECT needs FROM dependencies WHERE task = ?", top.id)
        earlier = [t for t in rows if task.batch and t.batch == top.id and t.stage < task.stage]
        progress = task.batch and batches.progress(self.sim.db, top.id)
        return (
            all((each.not_before or 0) <= self.sim.clock.now for each in (task, top))
            and all(by_id[each].state == State.SUCCEEDED for each in needs)
            and not (progress and progress.final_state)
            and (
                task.hold != "stage"  # a retry of an earlier stage does not call it back
                or all(
                    each.ended_at and (progress.keep_going or each.state == State.SUCCEEDED)
                    for each in earlier
                )
            )
        )

    def waiting(self, rows):
        queued = [each for each in rows if each.state == State.QUEUED and each.kind != "batch"]
        return [each for each in queued if self.is_due(each, rows)]

    def is_behind_for_a_lock(self, task, rows, margin=0.2):
        return any(
            locks(task) & locks(other)
            and order(other) < order(task)
            and other.hold in (None, "lock")
            and (other.queue == task.queue or self.is_open(other.queue, margin))
            for other in self.waiting(rows)
        )

    def startable(self, rows, queue, margin=0):
        running = [each for each in rows if each.state == State.RUNNING and each.kind != "batch"]
        held = set().union(*map(locks, running))
        return [
            each
            for each in self.waiting(rows)
            if each.queue == queue
            and not locks(each) & held
            and not self.is_behind_for_a_lock(each, rows, margin)
        ]

    def is_open(self, queue, margin=0):
        now = self.sim.clock.now
        if self.sim.scheduler.queues.paused_until(queue):
            return False
        if queue == "rated":
            starts = self.sim.db.column("SELECT at FROM rated_starts")
            return sum(at + SPAN + margin > now for at in starts) < STARTS
        return queue != "hourly" or self.is_in_window()

    def is_in_window(self):
        return (self.sim.clock.now - MIDNIGHT) % 3600 < 120

    @invariant()
    def the_rate_holds(self):
        starts = self.sim.db.column("SELECT at FROM rated_starts")
        assert all(
            late - early >= SPAN for early, late in zip(starts, starts[STARTS:], strict=False)
        )

    @invariant()
    def memory_and_back_end_agree_with_the_rows(self):
        rows = self.sim.everything()
        running = [t for t in rows if t.state == State.RUNNING and t.kind != "batch"]
        assert {task.id for task in running} == self.sim.running.keys()
        assert self.sim.backend.reserved == {
            each.attempt.token for each in self.sim.running.values()
        }
        slots = [(task.queue, each.slot) for task, each in self.sim.running.values() if each.weight]
        assert len(set(slots)) == len(slots)

    @invariant()
    def nothing_is_lost_or_succeeds_twice_and_the_tallies_are_true(self):
        rows = self.sim.everything()
        assert {task.id for task in rows} == self.accepted
        assert set(self.successes.values()) <= {1}
        tally = sum(History(self.sim.db, 0).tallies().values(), Counter())
        assert tally == Counter(task.state for task in rows if task.kind != "batch")

    def teardown(self):
        try:
            self.all_ends_if_it_is_let()
        finally:
            reasons.PIECE = self.usual_piece
            self.sim.db.close()
            shutil.rmtree(self.root)

    def all_ends_if_it_is_let(self):
        self.sim.scheduler.queues.pause(list(SLOTS), 0)
        for _ in range(500):
            self.settle()
            if all(task.ended_at for task in self.sim.everything()):
                break
            for task in self.working():
                self.sim.finish(task)
            if not self.working():
                self.settle(3600 if not self.is_in_window() else 40)
        rows = self.sim.everything()
        stuck = [(t.id, t.state, t.hold, t.batch, t.locks) for t in rows if not t.ended_at]
        assert not stuck, str((stuck, {task: each.left for task, (_, each) in self.waits.items()}))
        assert not self.sim.db.rows("SELECT * FROM lock_lines")
        for batch in (task for task in rows if task.kind == "batch"):
            states = {task.state for task in rows if task.batch == batch.id}
            assert (batch.state == State.SUCCEEDED) == (states == {State.SUCCEEDED})

    # Helpers

    def pick(self, number):
        rows = self.sim.everything()
        return rows[number % len(rows)]

    def working(self):
        """The running tasks that wait for no other."""
        return sorted(self.sim.running.keys() - self.waits.keys())

    def resume_lenders(self):
        for lender, (stack, waiter) in list(self.waits.items()):
            if waiter.refusal or self.sim.scheduler.waits.is_over(waiter):
                del self.waits[lender]
                stack.close()
        self.sim.settle()


TestScheduler = Machine.TestCase
TestScheduler.settings = settings(max_examples=150, stateful_step_count=40)
