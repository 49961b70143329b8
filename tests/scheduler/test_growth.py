"""No decision costs more as the backlog grows. The cost is counted in steps of SQLite's machine."""

import pytest

from spoold.model.launch import Result
from spoold.model.task import State
from spoold.store.history import History
from tests.rigs import store
from tests.rigs.simulation import Simulation


def steps_of(sim, work):
    steps = []
    sim.db._connection.set_progress_handler(lambda: steps.append(1), 1)
    work()
    sim.db._connection.set_progress_handler(None, 1)
    return len(steps)


def steps_of_a_working_day(root, backlog):
    """Beside a backlog and a history of every kind."""
    root.mkdir()
    sim = Simulation(root, "slots = 2")
    holder = sim.submit(lock=["db"])
    sim.settle()
    now, scheduler = sim.clock.now, sim.scheduler
    with sim.db.transaction():
        blocker = scheduler.accept(store.proposal(now, delay=1e6))
        lines = b":\n" * backlog
        scheduler.accept(store.proposal(now, lines + b"wait\n" + lines, "big.tasks", priority=1))
        for number in range(backlog):
            scheduler.accept(store.proposal(now, priority=-number, weight=2, unique=str(number)))
            scheduler.accept(store.proposal(now, delay=1e6 + number))
            scheduler.accept(store.proposal(now), [blocker.id])
            scheduler.accept(store.proposal(now, priority=5, lock=["db"]))
            old = scheduler.accept(store.proposal(now))
            token = store.start(scheduler, old, 1, now)
            scheduler.finish(token, Result("exit", exit_code=number % 2), now)
    sim.settle()

    def work():
        urgent = sim.submit(priority=2, unique="new", delay=1)
        sim.submit(needs=[urgent.id], priority=2)
        sim.submit(priority=1, user=1000)
        sim.pass_time(2)
        for _ in range(6):
            sim.finish(max(sim.settle()))
        sim.finish(holder.id)
        assert any(each.task.locks for each in map(sim.running.get, sim.settle()))
        history = History(sim.db, 0)
        history.tallies(), history.running(), history.slots_taken(), history.recent_failures(10)
        history.matching("job.sh"), history.age_of_oldest_queued("default"), history.last_id()

    return steps_of(sim, work)


def test_no_step_of_scheduling_or_status_scans_the_backlog(tmp_path):
    small, large = (steps_of_a_working_day(tmp_path / str(size), size) for size in (30, 2000))
    assert large < small * 1.1


def test_idle_queues_cost_a_busy_one_nothing(tmp_path):
    def steps_beside(queues):
        (root := tmp_path / str(queues)).mkdir()
        sim = Simulation(root, "".join(f"[queues.q{number}]\n" for number in range(queues)))
        sim.settle()
        return steps_of(sim, lambda: [sim.submit(), sim.finish(*sim.settle()), sim.settle()])

    assert steps_beside(500) == steps_beside(0)


@pytest.mark.parametrize("tie", ["lock", "chain"])
def test_a_task_that_waits_for_ten_times_as_many_costs_ten_times_as_much(tmp_path, tie):
    def steps_for(number):
        (root := tmp_path / str(number)).mkdir()
        sim = Simulation(root, "slots = 4")
        lender, ids = sim.submit(), []
        sim.settle()
        for _ in range(number):
            ids.append(
                (sim.submit(lock=["db"]) if tie == "lock" else sim.submit(needs=ids[-1:])).id
            )

        def work():
            with sim.scheduler.waits.watch(ids, [sim.running[lender.id].attempt.token]):
                for each in ids:
                    assert sim.settle() == [lender.id, each]
                    sim.finish(each)

        return steps_of(sim, work)

    assert steps_for(200) < 11 * steps_for(20)


def test_a_skip_passes_down_a_chain_of_any_length_and_so_does_a_retry(tmp_path):
    sim = Simulation(tmp_path, "")
    first = last = sim.submit()
    for _ in range(2000):
        last = sim.submit(needs=[last.id])
    with sim.db.transaction():
        sim.scheduler.cancel(first)
    assert sim.scheduler.task(last.id).state == State.SKIPPED
    with sim.db.transaction():
        sim.scheduler.retry(sim.scheduler.task(first.id))
    assert sim.scheduler.task(last.id).state == State.QUEUED
