"""Stages, in the daemon."""

import signal

import pytest

from tests.rigs.waiting import until

QUICK = 'slots = 4\nsettle = "20ms"\n'


def lines(*commands):
    return "\n".join(commands) + "\n"


def test_a_stage_starts_when_the_last_has_wholly_ended_and_holds_up_nothing_else(daemon):
    daemon.start(QUICK)
    first = [daemon.traced("slow", daemon.gate()), *(daemon.traced(n) for n in range(19))]
    daemon.drop("two.tasks", lines(*first, "wait", *(daemon.traced(f"s{n}") for n in range(5))))
    daemon.until_count("succeeded", 19)
    daemon.wait(daemon.submit(":"))
    assert "stage 1 of batch 1 (two.tasks) has not ended" in daemon.show("two.tasks:22")["waiting"]
    daemon.restart(signal.SIGKILL)
    daemon.open()
    daemon.wait("two.tasks")

    trace = daemon.trace()
    assert trace.index("-slow") == 39 and len(trace) == 50
    members = [(task["batch"], task["stage"]) for task in daemon.tasks()][:25]
    assert members == [(1, 1)] * 20 + [(1, 2)] * 5


def test_a_failure_is_named_and_later_stages_are_skipped(daemon):
    daemon.start(QUICK)
    daemon.drop("b.tasks", lines("true", "false | cat", "true", "wait", daemon.mark("later")))
    assert "b.tasks:2 (exit status 1)" in daemon.wait("b.tasks", status=1).stderr
    assert list(daemon.states().values()) == ["succeeded", "failed", "succeeded", "skipped"]
    assert daemon.trace() == []


def test_keep_going_runs_later_stages_and_still_fails(daemon):
    daemon.start(QUICK)
    daemon.drop("b.tasks", lines("# spoold: keep-going", "false", "wait", daemon.mark("later")))
    daemon.wait("b.tasks", status=1)
    assert daemon.trace() == ["later"]


def test_retry_runs_what_did_not_succeed_in_stage_order(daemon):
    daemon.start(QUICK)
    flaky = f"[ -e {daemon.scratch}/mended ] && {daemon.mark('b')}"
    daemon.drop("b.tasks", lines(daemon.mark("a"), flaky, "wait", daemon.mark("c")))
    daemon.wait("b.tasks", status=1)
    daemon.open("mended")
    daemon.run("retry", "--state", "failed")
    daemon.wait("b.tasks")
    assert daemon.trace() == ["a", "b", "c"]
    assert [task["attempts"] for task in daemon.tasks()] == [1, 2, 1]


def test_cancelling_a_batch_ends_all_of_it_and_starts_no_more(daemon):
    daemon.start("slots = 2")
    daemon.submit(lines(*[daemon.traced("x", "sleep 600")] * 3000), "--name", "big.tasks")
    until(lambda: len(daemon.started()) == 2)
    daemon.run("cancel", "big.tasks")
    daemon.wait("big.tasks", status=1)
    assert (daemon.show(1)["state"], daemon.counts()["cancelled"]) == ("cancelled", 3000)
    assert len(daemon.started()) == 2


def test_some_options_are_the_batchs_and_the_rest_each_tasks(daemon):
    daemon.start(QUICK)
    daemon.submit(daemon.gate(), "--name", "first")
    batch = lines("# spoold: after=first unique retries=1 retry_delay=0", "[ $SPOOLD_ATTEMPT = 2 ]")
    real, twin = (daemon.submit(batch, "--name", "b.tasks") for _ in range(2))
    last = daemon.submit(":", "--after", real)
    assert "after task 1 (first)" in daemon.show(real + 1)["waiting"]
    assert [daemon.show(each)["state"] for each in (twin, twin + 1)] == ["skipped"] * 2
    daemon.open()
    daemon.wait(real, last)


def test_a_directory_is_a_batch_and_the_rest_is_named_and_left_out(daemon):
    top = daemon.scratch / "nightly"
    scripts = ["start.sh", "2-dump/a.sh", "2-dump/b", "10-upload/c.sh"]
    others = ["notes.txt", "README", "lib/x.sh", "2-dump/a.sh~", ".hidden.sh"]
    for name in scripts + others:
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"# spoold: env=A=own env=B=own\necho {name} $A $B")
    daemon.start(QUICK)
    done = daemon.run("submit", "--wait", "--env", "B=flag", "nightly/")

    assert done.stdout.splitlines() == [f"{name} own flag" for name in scripts]
    assert [task["stage"] for task in daemon.tasks()] == [1, 2, 2, 3]
    assert done.stderr.count("is left out") == len(others)


def test_a_batch_is_accepted_whole_or_not_at_all(daemon):
    daemon.start(QUICK)
    (daemon.scratch / "dir").mkdir()
    (daemon.scratch / "dir/a.sh").write_text(daemon.mark("ran"))
    (daemon.scratch / "dir/b.sh").write_bytes("echo hello".encode("utf-16"))
    assert "dir/b.sh: it is UTF-16" in daemon.run("submit", "dir", status=1).stderr
    daemon.drop("bad.tasks", lines(daemon.mark("ran"), "backup &"))
    assert 'line 2 ends with "&"' in daemon.wait("bad.tasks", status=1).stderr
    assert (daemon.states(), daemon.trace()) == ({"bad.tasks": "rejected"}, [])


@pytest.mark.slow
def test_a_batch_that_was_cut_off_while_loading_is_completed(daemon):
    daemon.start()
    daemon.run("pause")
    daemon.drop("big.tasks", "true\n" * 60_000)
    until(lambda: daemon.counts()["queued"])
    daemon.kill()
    daemon.start()
    assert daemon.submit(":") == 60_002
    daemon.until_count("queued", 60_001)
    assert daemon.show(60_001)["name"] == "big.tasks:60000"


def test_a_lines_text_stays_out_of_the_journal_and_of_ps(daemon):
    daemon.start(QUICK)
    daemon.drop("b.tasks", "PASSWORD=hunter2 true; cat /proc/$$/cmdline; false")
    daemon.wait(status=1)
    assert "hunter2" not in daemon.journal() + daemon.log("b.tasks")


def test_a_task_is_not_retried_only_to_be_skipped_again(daemon):
    daemon.start(QUICK)
    daemon.drop("b.tasks", lines("false", "wait", "true"))
    daemon.wait(status=1)
    assert "Retry batch 1" in daemon.run("retry", "b.tasks:3", status=1).stderr
