"""on_failure."""

import signal

from tests.rigs.waiting import until


def with_hook(daemon, before=":"):
    said = daemon.mark('"$SPOOLD_TASK_NAME:$SPOOLD_STATE"')
    hook = f"{before}; cat > {daemon.scratch}/report-$SPOOLD_TASK_ID; {said}"
    return daemon.start(f"slots = 2\nsettle = 0.02\non_failure = '''{hook} '''")


def test_each_final_failure_is_told_once(daemon):
    with_hook(daemon)
    daemon.submit("echo disk on fire >&2; exit 3", "--name=a", "--retries=1", "--retry-delay=0")
    daemon.submit("sleep 600", "--name=slow", "--timeout=0.1")
    daemon.submit("false\necho no route >&2; false\ntrue", "--name=b.tasks")
    daemon.submit(":", "--name=good")
    daemon.run("cancel", daemon.submit(":", "--delay=1h"))
    daemon.submit(":", "--after=a")
    daemon.drop("data.csv", "1,2")
    told = ["a:failed", "b.tasks:failed", "data.csv:rejected", "slow:timed-out"]
    daemon.until_marked(*told)
    daemon.stop()

    assert sorted(daemon.trace()) == told
    report = (daemon.scratch / "report-1").read_text()
    assert all(words in report for words in ("exit status 3", "Attempt 2", "disk on fire"))
    assert "no route" in (daemon.scratch / "report-3").read_text()


def test_a_name_is_never_code_to_the_hook(daemon):
    with_hook(daemon)
    daemon.submit("false", "--name=$(touch${IFS}x);`y`\n")
    daemon.until_marked("$(touch${IFS}x);`y`\\n:failed")


def test_a_hanging_hook_blocks_nothing_and_outlives_the_daemon(daemon):
    with_hook(daemon, before=f"{daemon.mark('began')}; {daemon.gate()}")
    for name in "abc":
        daemon.submit("false", f"--name={name}")
    until(lambda: daemon.trace() == ["began"] * 3)
    daemon.wait(daemon.submit(":"))
    daemon.restart(signal.SIGKILL)
    daemon.open()
    daemon.until_marked("a:failed", "b:failed", "c:failed")
    daemon.stop()
    assert len(daemon.trace()) == 6


def test_a_failing_hook_is_logged(daemon):
    daemon.start('on_failure = "exit 9"')
    daemon.submit("false")
    until(lambda: "error: on_failure for task 1 (stdin) failed: exit status 9" in daemon.journal())


def test_a_task_cut_off_by_a_stop_is_told_after_the_next_start(daemon):
    with_hook(daemon)
    daemon.submit("sleep 600", "--name=a")
    daemon.stop(signal.SIGINT)
    daemon.start().until_marked("a:interrupted")
