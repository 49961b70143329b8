"""Whose task starts next, and when the dispatcher wakes for it."""

from math import inf

from spoold.model.launch import Result
from spoold.model.task import State
from spoold.scheduler.explanation import explain, place_in_line
from tests.rigs.simulation import Simulation

ALICE, BOB, CAROL = 1001, 1002, 1003


def submitters_in_order(sim, number):
    order = []
    for _ in range(number):
        (task,) = sim.settle()
        order.append(sim.running[task].task.submitter)
        sim.finish(task)
    return order


def test_on_one_slot_submitters_alternate(tmp_path):
    sim = Simulation(tmp_path, "slots = 1")
    for user, number in ((ALICE, 5), (BOB, 2), (CAROL, 1)):
        for _ in range(number):
            sim.submit(user=user)
    assert submitters_in_order(sim, 7) == [ALICE, BOB, CAROL, ALICE, BOB, ALICE, ALICE]


def test_a_newcomer_gets_the_next_free_slot_also_after_a_restart(tmp_path):
    sim = Simulation(tmp_path, "slots = 1")
    sim.submit(b":\n" * 1200, name="many.tasks", user=ALICE)
    (first,) = sim.settle()
    newcomer = sim.submit(user=BOB)
    sim.restart()
    assert place_in_line(sim.scheduler, newcomer) == 1
    sim.finish(first)
    assert sim.settle() == [newcomer.id]


def test_a_higher_priority_comes_before_turns(tmp_path):
    sim = Simulation(tmp_path, "slots = 1")
    sim.submit(user=BOB)
    for _ in range(2):
        sim.submit(user=ALICE, priority=1)
    assert submitters_in_order(sim, 3) == [ALICE, ALICE, BOB]


def test_a_lock_is_each_users_own(tmp_path):
    sim = Simulation(tmp_path, "slots = 3")
    first, _, other = (sim.submit(user=user, lock=["db"]) for user in (ALICE, ALICE, BOB))
    assert sim.settle() == [first.id, other.id]


def test_a_paused_queue_keeps_no_lock_from_the_others(tmp_path):
    sim = Simulation(tmp_path, "slots = 1\n[queues.other]")
    busy, _, later = sim.submit(), sim.submit(lock=["db"]), sim.submit(queue="other", lock=["db"])
    assert sim.settle() == [busy.id]
    sim.scheduler.queues.pause(["default"], inf)
    assert sim.settle() == [busy.id, later.id]


def test_a_delay_that_follows_a_batch_is_woken_on_time(tmp_path):
    sim = Simulation(tmp_path, "")
    batch = sim.submit(name="b.tasks")
    task = sim.submit(needs=[batch.id], delay=10)
    sim.finish(*sim.settle())
    sim.pass_time(60)
    assert sim.scheduler.task(task.id).started_at == task.accepted_at + 10


def test_while_the_host_boots_only_what_is_waited_for_starts(tmp_path):
    sim = Simulation(tmp_path, "slots = 3")
    sim.scheduler.queues.booting = True
    backlog, needed, weightless = sim.submit(), sim.submit(), sim.submit(weight=0)
    with sim.scheduler.waits.watch([needed.id]):
        assert sim.settle() == [needed.id, weightless.id]
    sim.scheduler.queues.booting = False
    sim.dispatcher.wake()
    assert backlog.id in sim.settle()


def test_a_retry_resumes_the_batch_that_was_to_follow(tmp_path):
    sim = Simulation(tmp_path, "")
    first = sim.submit()
    batch = sim.submit(b":\nwait\n:", [first.id], name="b.tasks")
    sim.finish(*sim.settle(), Result("exit", exit_code=1))
    sim.settle()
    assert sim.scheduler.task(batch.id).state == State.SKIPPED
    with sim.db.transaction():
        sim.scheduler.retry(sim.scheduler.task(first.id))
    while running := sim.settle():
        sim.finish(*running)
    assert {task.state for task in sim.everything()} == {State.SUCCEEDED}


def test_a_queue_that_keeps_stalling_raises_one_alert(tmp_path):
    def refuse(*_):
        raise OSError("the partition is drained")

    sim, alarms = Simulation(tmp_path, ""), []
    sim.health.listener, sim.backend.reserve = lambda _, alarm: alarms.append(alarm), refuse
    task = sim.submit()
    sim.pass_time(590)
    assert "drained" in explain(sim.scheduler, task).why and not alarms
    sim.pass_time(60)
    assert len(alarms) == 1
    del sim.backend.reserve
    sim.pass_time(1)
    assert task.id in sim.running
