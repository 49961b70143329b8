"""Any order of submitting, starting, finishing, cancelling, retrying and crashing."""

import shutil
import tempfile
from collections import Counter
from contextlib import contextmanager, suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from spoold.errors import Refusal
from spoold.model import schedule
from spoold.model.launch import Result
from spoold.model.task import CHANGES, State
from spoold.store import batches, tasks
from spoold.store.history import History
from spoold.store.ledger import Ledger
from tests.rigs import store

SLOTS = 3
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "weight": st.integers(1, 4),
        "priority": st.integers(-1, 1),
        "retries": st.integers(0, 2),
        "delay": st.just(15.0),
        "unique": st.just("key"),
        "keep_going": st.booleans(),
    },
)
SUCCESS = Result("exit", exit_code=0)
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
FAILS = st.sampled_from([False] * 5 + [True])


class DiskFull(Exception):
    pass


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = tempfile.mkdtemp()
        self.now = 1e9
        self.accepted = set()
        self.successes = Counter()
        self.usual_piece, batches.PIECE = batches.PIECE, 2  # so that crashes fall between pieces
        self.open()

    def open(self):
        self.db = store.open_state(self.root)
        self.db.run("PRAGMA synchronous = OFF")
        self.db.run("CREATE TEMP TABLE changes (old, new)")
        self.db.run(
            "CREATE TEMP TRIGGER spy AFTER UPDATE OF state ON tasks"
            " BEGIN INSERT INTO changes VALUES (old.state, new.state); END"
        )
        self.ledger = Ledger(self.db, self.hear)

    def hear(self, event):
        if event.what == "accepted":
            self.accepted.add(event.task.id)
        if event.what == "ended" and event.task.state == State.SUCCEEDED:
            self.successes[event.task.id] += 1

    @contextmanager
    def transaction(self, fails=False):
        with suppress(DiskFull), self.db.transaction():
            yield
            if fails:
                raise DiskFull

    def everything(self):
        return tasks.select(self.db, "tasks")

    def pick(self, number):
        found = self.everything()
        return found[number % len(found)]

    @rule(options=OPTIONS, stages=st.lists(st.integers(1, 3), max_size=3), after=st.none() | PICK)
    def submit(self, options, stages, after):
        needs = [self.pick(after).id] if after is not None and self.accepted else []
        source = "wait\n".join(":\n" * size for size in stages).encode() or b":"
        proposal = store.proposal(self.now, source, "b.tasks" if stages else "a.sh", **options)
        with self.transaction():
            self.ledger.accept(proposal, needs)

    @rule(fails=FAILS, turns=st.integers(1, 4))
    def dispatch(self, fails=False, turns=1):
        for _ in range(turns):
            with self.transaction(fails):
                self.ledger.holds.advance(self.now)
                usage = schedule.Usage(SLOTS, self.ledger.taken["default"])
                for task in schedule.admit(usage, [], self.ledger.ready("default", SLOTS)):
                    if task.batch in self.ledger.batches.doomed:
                        break
                    self.require_its_turn(task)
                    store.start(self.ledger, task, min(task.weight, SLOTS), self.now)

    def require_its_turn(self, task):
        top = tasks.get(self.db, task.batch or task.id)
        assert all((each.not_before or 0) <= self.now for each in (task, top))
        assert all(each.state == State.SUCCEEDED for each in History(self.db, 0).needs(top))
        if task.batch:
            earlier = [t for t in self.everything() if t.batch == top.id and t.stage < task.stage]
            assert all(each.ended_at for each in earlier)
            if not batches.progress(self.db, top.id).keep_going:
                assert all(each.state == State.SUCCEEDED for each in earlier)

    @precondition(lambda self: self.ledger.running)
    @rule(which=PICK, result=RESULTS, fails=FAILS)
    def finish(self, which, result, fails=False):
        token = sorted(self.ledger.running)[which % len(self.ledger.running)]
        with self.transaction(fails):
            self.ledger.finish(token, result, self.now)

    @precondition(lambda self: self.accepted)
    @rule(which=PICK, action=st.sampled_from(["cancel", "retry", "retry"]), fails=FAILS)
    def command(self, which, action, fails):
        before = self.everything()
        with self.transaction(fails):
            try:
                getattr(self.ledger, action)(self.pick(which), self.now)
            except Refusal:
                assert self.everything() == before

    @rule()
    def let_time_pass(self):
        self.now += 10

    @rule()
    def crash_and_recover(self):
        running = {token: each.attempt for token, each in self.ledger.running.items()}
        self.db.close()
        self.open()
        assert {token: each.attempt for token, each in self.ledger.running.items()} == running

    @invariant()
    def the_cap_holds(self):
        running = [t for t in self.everything() if t.state == State.RUNNING and t.kind != "batch"]
        assert sum(min(t.weight, SLOTS) for t in running) == self.ledger.taken["default"] <= SLOTS
        assert len({each.attempt.slot for each in self.ledger.running.values()}) == len(running)

    @invariant()
    def only_legal_changes_occur(self):
        assert all(new in CHANGES[old] for old, new in self.db.rows("SELECT * FROM changes"))

    @invariant()
    def nothing_is_lost_or_succeeds_twice_and_the_tallies_are_true(self):
        found = self.everything()
        assert {task.id for task in found} == self.accepted
        assert set(self.successes.values()) <= {1}
        tally = History(self.db, 0).tallies().get("default", Counter())
        assert +tally == Counter(task.state for task in found if task.kind != "batch")

    def teardown(self):
        try:
            self.all_ends_if_it_is_let()
        finally:
            batches.PIECE = self.usual_piece
            self.db.close()
            shutil.rmtree(self.root)

    def all_ends_if_it_is_let(self):
        for _ in range(1000):
            if all(task.ended_at for task in self.everything()):
                break
            self.now += 100
            self.dispatch()
            while self.ledger.running:
                self.finish(0, SUCCESS)
        found = self.everything()
        assert all(task.ended_at for task in found)
        for batch in (task for task in found if task.kind == "batch"):
            states = {task.state for task in found if task.batch == batch.id}
            assert (batch.state == State.SUCCEEDED) == (states == {State.SUCCEEDED})


TestLedger = Machine.TestCase
TestLedger.settings = settings(max_examples=150, stateful_step_count=50)
