"""A task that waits lends its slots, so nesting cannot deadlock."""

from subprocess import PIPE

import pytest

from tests.rigs.waiting import until


def test_a_chain_of_waiting_tasks_finishes_on_one_slot(daemon):
    daemon.start("slots = 1")
    nested = "spoold submit --wait -- spoold submit --wait -- echo deep"
    assert daemon.run("submit", "--wait", "-", input=nested).stdout == "deep\n"


def test_lent_slots_go_to_the_awaited_ahead_of_the_queue_and_to_no_one_else(daemon):
    daemon.start("slots = 1")
    outer = f"""
        {daemon.gate()}
        first=$(spoold submit -- sh -c '{daemon.mark("first")}')
        printf '%s\\n' '{daemon.mark("a")}' wait '{daemon.mark("b")}' > inner.tasks
        spoold wait $(spoold submit --after $first inner.tasks)
        {daemon.mark("outer")}
    """
    daemon.submit(outer)
    daemon.submit(daemon.mark("bystander"), "--priority=9")
    daemon.open()
    daemon.wait(1, 2)
    assert daemon.trace() == ["first", "a", "b", "outer", "bystander"]


def test_lenders_pool_their_slots_for_heavy_tasks_and_keep_the_cap(daemon):
    daemon.start("slots = 2")
    for name in "ab":
        inner = daemon.traced(f"heavy-{name}")
        daemon.submit(
            f"{daemon.gate()}; spoold submit --wait --weight 2 -- sh -c '{inner}'"
            f" && {daemon.mark(name)}"
        )
    daemon.open()
    daemon.wait(1, 2)
    assert (daemon.peak(), len(daemon.started())) == (1, 2)


def test_waits_across_two_queues_do_not_deadlock(daemon):
    daemon.start("slots = 1\n[queues.other]")
    for here, there in (("default", "other"), ("other", "default")):
        daemon.submit(
            f"{daemon.gate()}; spoold submit --wait --queue {there} -- true", "--queue", here
        )
    daemon.until_count("running", 2)
    daemon.open()
    daemon.wait(1, 2)


def test_a_bare_wait_in_a_task_leaves_out_what_waits_on_that_task(daemon):
    daemon.start("slots = 1")
    fan = f"{daemon.gate()}; spoold submit -- sh -c '{daemon.mark('child')}'; spoold wait"
    daemon.submit(
        f"{fan} && {daemon.mark('parent')}\nwait\n{daemon.mark('stage')}", "--name=b.tasks"
    )
    daemon.submit(daemon.mark("dependent"), "--after", "b.tasks")
    daemon.open()
    daemon.wait()
    assert daemon.trace() == ["child", "parent", "stage", "dependent"]


def test_a_task_that_would_wait_for_itself_is_told_so(daemon):
    daemon.start()
    done = daemon.run("submit", "--wait", "-", input="spoold wait $SPOOLD_TASK_ID", status=1)
    assert "cannot end before the task that would wait for it" in done.stderr


def test_of_two_tasks_that_name_each_other_one_is_told_so(daemon):
    daemon.start("slots = 2")
    for other in (2, 1):
        daemon.submit(f"{daemon.gate()}; spoold wait {other}")
    daemon.open()
    daemon.wait(status=1)
    said = [daemon.run("log", task).stderr for task in (1, 2)]
    assert sum("cannot end before the task that would wait for it" in each for each in said) == 1


def test_tasks_that_drop_and_wait_at_the_same_moment_each_see_their_drop_end(daemon):
    daemon.start('slots = 3\nsettle = "1s"')
    for name in "abc":
        drop = f"echo '{daemon.mark(name)}' > {daemon.spool}/{name}.sh"
        daemon.submit(f"{daemon.gate()}; {drop}; spoold wait && {daemon.mark(name.upper())}")
    daemon.open()
    daemon.wait(1, 2, 3)
    assert all(daemon.trace().index(name) < daemon.trace().index(name.upper()) for name in "abc")


@pytest.mark.parametrize("first", ["bare", "named"])
def test_a_bare_wait_gives_way_to_a_task_that_waits_for_it(daemon, first):
    daemon.start("slots = 2")
    daemon.submit(f"{daemon.gate('bare')}; spoold wait && {daemon.mark('bare')}")
    daemon.submit(f"{daemon.gate('named')}; spoold wait 1 && {daemon.mark('named')}")
    daemon.open(first)
    until(daemon.waiters)
    daemon.open("bare" if first == "named" else "named")
    daemon.wait(1, 2)
    assert daemon.trace() == ["bare", "named"]


def test_a_bare_wait_covers_a_task_that_waits_for_something_else(daemon):
    daemon.start("slots = 3")
    inner = f"{daemon.mark('inner')}; {daemon.gate()}"
    daemon.submit(f"spoold submit --wait -- sh -c '{inner}'; exit 3")
    until(lambda: "inner" in daemon.trace() and daemon.waiters())
    daemon.submit("spoold wait", "--name=bare")
    until(lambda: len(daemon.waiters()) == 2)
    daemon.run("status")
    daemon.open()
    daemon.wait("bare", status=1)


def test_a_loan_outlives_a_restart(daemon):
    daemon.start("slots = 1")
    steps = [daemon.traced("a", daemon.gate()), daemon.traced("b")]
    (daemon.scratch / "inner.tasks").write_text("\n".join(steps))
    daemon.submit("spoold submit --wait inner.tasks")
    daemon.until_marked("+a")
    daemon.restart()
    daemon.open()
    daemon.wait(1)
    assert daemon.trace() == ["+a", "-a", "+b", "-b"]


@pytest.mark.parametrize(
    "nested", ["submit --wait -- echo deep", "xargs --queue default echo deep"]
)
def test_nesting_works_through_a_cleared_environment(daemon, nested):
    daemon.start("slots = 1")
    script = f"setsid --wait env -i PATH=$PATH SPOOLD_ROOT=$SPOOLD_ROOT spoold {nested}"
    assert daemon.run("submit", "--wait", "-", input=script).stdout == "deep\n"


@pytest.mark.parametrize(
    "script",
    [
        "seq 3 | spoold xargs -P3 -I{} spoold wait",
        'eval "$(spoold shell -j2)"; for _ in 1 2; do spoold_slot; spoold wait & done; wait',
    ],
)
def test_a_bare_wait_in_a_fan_outs_job_leaves_out_all_that_it_is_nested_in(daemon, script):
    daemon.start("slots = 3").run("submit", "--wait", "--", "sh", "-c", script)


def test_a_fan_outs_job_may_not_wait_for_the_lock_of_the_task_round_it(daemon):
    inner = ["spoold", "submit", "--wait", "--lock=a", "--", "echo", ":::", "x", "y"]
    daemon.start("slots = 3")
    done = daemon.run("submit", "--wait", "--lock=a", "--", "spoold", "parallel", *inner, status=2)
    assert done.stderr.count("cannot end before") == 2


def test_a_bare_wait_leaves_out_the_job_that_is_stalled_on_its_input(daemon):
    reader = "{ read -r _; spoold wait; wc -l; }"
    script = f"echo 100000 | spoold xargs --queue=default seq | {reader}"
    daemon.start()
    assert daemon.popen(["sh", "-c", script], stdout=PIPE).communicate()[0] == b"99999\n"


@pytest.mark.parametrize(
    "waiting",
    [
        "spoold submit --wait --weight 0 -- sh -c '{}'",
        "env -u SPOOLD_QUEUE spoold-cron -c '{}'",
        "spoold submit --weight 0 --lock a -- sh -c '{}'; spoold submit --wait --lock a -- true",
    ],
)
def test_a_fan_out_in_a_task_that_has_no_slot_gets_that_of_the_task_that_waits(daemon, waiting):
    daemon.start("slots = 1")
    (daemon.scratch / "job").write_text(daemon.traced("job", "sleep 0.05"))
    daemon.submit(waiting.format("seq 3 | spoold xargs --queue default -n1 -P3 sh job"))
    daemon.wait(1)
    assert (len(daemon.started()), daemon.peak()) == (3, 1)


def test_a_fan_outs_job_lends_the_slot_of_the_task_round_it_too(daemon):
    daemon.start("slots = 2")
    # The first job is the task's guest, and ends. The second has the other slot.
    job = "[ $1 = 1 ] || spoold submit --wait --weight 2 -- echo heavy"
    script = f"seq 2 | spoold xargs --queue default -n1 -P2 sh -c 'sleep 0.$1; {job}' -"
    assert daemon.run("submit", "--wait", "-", input=script).stdout == "heavy\n"


@pytest.mark.parametrize("nested", ["submit --wait -- echo", "xargs --queue default echo"])
def test_a_fan_outs_job_lends_its_slot_through_a_cleared_environment(daemon, nested):
    daemon.start("slots = 1")
    job = f"env -i PATH=$PATH SPOOLD_ROOT=$SPOOLD_ROOT spoold {nested}"
    script = f"echo deep | spoold xargs --queue default {job}"
    assert daemon.run("submit", "--wait", "-", input=script).stdout == "deep\n"


def test_a_guest_keeps_its_place_across_a_restart(daemon):
    daemon.start("slots = 1")
    (daemon.scratch / "job").write_text(daemon.traced("job", daemon.gate()))
    daemon.submit("seq 2 | spoold xargs --queue default -n1 -P2 sh job")
    daemon.until_marked("+job")
    daemon.restart()
    daemon.run("xargs", "--queue=", "true")  # by now the fan-out has found the new daemon
    daemon.run("status")
    daemon.open()
    daemon.wait(1)
    assert daemon.trace() == ["+job", "-job"] * 2
