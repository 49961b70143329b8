"""Alerts: hooks, mail, and troubles that somebody must hear of."""

import signal
from pathlib import Path

import pytest

from tests.rigs.sendmail import Sendmail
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


def test_output_that_cannot_be_read_does_not_hold_back_the_alert(daemon):
    with_hook(daemon)
    (output := Path(daemon.paths.output_of(1))).mkdir(parents=True)
    (output / "1").symlink_to("1")
    daemon.submit("false", "--name=a")
    daemon.until_marked("a:failed")
    assert "it cannot be read" in (daemon.scratch / "report-1").read_text()


def test_a_failing_hook_is_logged(daemon):
    daemon.start('on_failure = "exit 9"')
    daemon.submit("false")
    until(lambda: "error: on_failure for task 1 (stdin) failed: exit status 9" in daemon.journal())


def test_a_task_cut_off_by_a_stop_is_told_after_the_next_start(daemon):
    with_hook(daemon)
    daemon.submit(f"{daemon.mark('on')}; sleep 600", "--name=a")
    daemon.until_marked("on")
    daemon.stop(signal.SIGINT)
    daemon.start().until_marked("a:interrupted")


def test_on_success_hears_of_each_success_and_of_a_batch_as_one(daemon):
    said = daemon.mark('"$SPOOLD_TASK_NAME:$SPOOLD_STATE:$SPOOLD_EXIT_CODE"')
    daemon.start(f"on_success = '''{said} '''")
    daemon.submit("false", "--name=bad")
    daemon.submit("true", "--name=good")
    daemon.submit("true\ntrue", "--name=b.tasks")
    daemon.until_marked("good:succeeded:0", "b.tasks:succeeded:")
    daemon.stop()
    assert len(daemon.trace()) == 2


def test_a_trouble_raises_one_alert_across_restarts_and_another_when_it_recurs(daemon):
    hook = f"on_failure = '''cat >> {daemon.scratch}/reports; {daemon.mark('$SPOOLD_STATE')} '''"
    with_queue = f"{hook}\n[queues.old]"
    daemon.start(with_queue).submit("true", "--queue=old", "--delay=1h")
    daemon.reload(hook)
    daemon.until_marked("trouble")
    assert 'there is no queue "old"' in (daemon.scratch / "reports").read_text()

    daemon.restart()
    daemon.submit("false")
    daemon.until_marked("failed")
    assert daemon.trace() == ["trouble", "failed"]

    daemon.reload(with_queue)
    daemon.reload(hook)
    until(lambda: daemon.trace() == ["trouble", "failed", "trouble"])


@pytest.mark.root
def test_the_hook_of_a_queue_whose_user_is_missing_does_not_run_as_root(daemon):
    hook = daemon.mark("$(id -u)")
    daemon.start(f"[queues.q]\nuser = 'no-such-user'\non_failure = '{hook}'")
    assert until(daemon.trace) == ["65534"]


def test_the_first_failure_is_mailed_at_once_and_the_next_ones_as_a_digest(daemon):
    sendmail = Sendmail(daemon)
    daemon.start("mail_to = 'ops@example.org'")
    name = "übel\nBcc: x =?utf-8?q?=0ABcc:_y?="
    daemon.run("submit", f"--name={name}", "--", "sh", "-c", r"printf '.\n\033[2J\377' >&2; exit 3")
    (mail,) = sendmail.until_mails(1)
    assert (mail["Arguments"], mail["To"]) == ("-i ops@example.org", "ops@example.org")
    assert r"task 1 (übel\nBcc: x" in mail["Subject"] and "Bcc" not in mail
    assert all(words in mail.get_content() for words in ("sh -c", "status 3", r"\x1b[2J\xff"))

    for number in range(25):
        daemon.drop(f"{number}.sh", "echo no route >&2; false")
    daemon.until_count("failed", 26)
    assert len(sendmail.mails()) == 1
    daemon.restart()  # a new daemon owes no pause
    digest = sendmail.until_mails(2)[1]
    assert "25 alerts" in digest["Subject"]
    assert all(f"({number}.sh) failed" in digest.get_content() for number in range(25))
    assert digest.get_content().count("no route") == 20


def test_a_mail_that_cannot_be_sent_is_a_trouble_until_it_has_been(daemon):
    sendmail = Sendmail(daemon, status_if_broken=78)  # as msmtp without an account
    sendmail.broken.write_text("ops")
    daemon.start("mail_to = 'ops'").submit("false")
    until(lambda: "queue is full" in daemon.journal())
    assert "mail to ops: sendmail failed" in daemon.run("status", status=None).stdout
    daemon.restart(signal.SIGKILL)
    until(lambda: daemon.journal().count("queue is full") == 2)
    sendmail.broken.unlink()
    until(lambda: "mail to ops: in order again" in daemon.journal())
    assert len(sendmail.mails()) == 1


def test_a_mail_that_cannot_be_sent_goes_to_the_address_that_the_config_is_mended_to(daemon):
    sendmail = Sendmail(daemon)
    sendmail.broken.write_text("typo")
    daemon.start("mail_to = 'typo'").submit("false")
    until(lambda: "queue is full" in daemon.journal())
    daemon.reload("mail_to = 'ops'")
    assert [mail["Arguments"] for mail in sendmail.until_mails(1)] == ["-i ops"]
    until(lambda: not daemon.json("status")["troubles"])


@pytest.mark.slow
def test_a_failure_is_mailed_only_if_its_caller_was_not_told(daemon):
    sendmail = Sendmail(daemon)
    daemon.start("mail_to = 'ops'")
    daemon.run("submit", "--wait", "--name=told", "--", "false", status=1)
    script = daemon.traced("a", f"{daemon.gate()}; exit 1")
    caller = daemon.begin("submit", "--wait", "--name=untold", "--", "sh", "-c", script)
    daemon.until_marked("+a")
    caller.kill()
    caller.wait()
    daemon.open()
    (mail,) = sendmail.until_mails(1)
    assert mail["Subject"].endswith("task 2 (untold) failed")


def test_the_report_of_a_hook_that_failed_is_mailed(daemon):
    sendmail = Sendmail(daemon)
    daemon.start("mail_to = 'ops'\n[queues.q]\nmail_to = ''\non_success = 'exit 9'")
    daemon.submit("true", "--queue=q")
    until(lambda: "on_success for task 1 (stdin) failed" in daemon.journal())
    daemon.reload("mail_to = 'ops'\non_success = 'exit 9'")
    daemon.submit("true")
    (mail,) = sendmail.until_mails(1)
    assert "on_success for task 2 (stdin) failed: exit status 9" in mail["Subject"]
