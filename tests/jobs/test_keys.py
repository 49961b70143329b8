"""The keys with which a job does what a line of a crontab does."""

import pytest

from tests.rigs.sendmail import Sendmail
from tests.rigs.waiting import until


def test_a_job_has_its_own_shell_and_input_and_may_inherit_no_option(daemon):
    daemon.start(
        """
        env = {SITE = "here"}
        umask = "077"
        [jobs.like_cron]
        command = 'echo $0 ${SITE-unset} $(umask); cat; false | true'
        shell = "/bin/sh"
        stdin = "one\\ntwo\\n"
        inherit = false
        [jobs.usual]
        command = 'echo $SITE $(umask); cat; false | true'
        """
    )
    said = daemon.run("submit", "--job=like_cron", "--wait").stdout
    assert said == "/bin/sh unset 0022\none\ntwo\n"
    assert daemon.run("submit", "--job=usual", "--wait", status=1).stdout == "here 0077\n"


def test_runs_overlap_only_if_the_job_itself_says_that_it_is_not_unique(daemon):
    daemon.start(
        f"""
        slots = 4
        queues.lax.unique = false
        queues.strict.unique = true
        jobs.single = {{queue = "lax", command = "{daemon.gate()}"}}
        jobs.many = {{queue = "strict", command = "{daemon.gate()}", unique = false}}
        """
    )
    for name in ("single", "single", "many", "many"):
        daemon.run("submit", f"--job={name}", status=None)
    daemon.until_count("running", 3)
    assert [task["name"] for task in daemon.tasks("--state=skipped")] == ["single"]


def mail_of(daemon, config, *jobs, mails=1):
    sendmail = Sendmail(daemon)
    daemon.start(config)
    for job in jobs:
        daemon.run("submit", f"--job={job}", "--wait", errors="replace")
    return [
        (mail["To"].addresses[0].username, mail.get_content())
        for mail in sendmail.until_mails(mails)
    ]


def test_mail_output_mails_both_streams_of_each_run_that_prints(daemon):
    config = r"""
        mail_to = "ops"
        jobs.unasked.command = "echo unasked"
        jobs.silent = {command = "true", mail_output = true}
        [jobs.raid]
        command = 'printf "md0\tok\n"; printf "degraded \033[31m\377\n" >&2'
        mail_output = true
    """
    mails = mail_of(daemon, config, "unasked", "silent", "raid", "raid", mails=2)
    assert mails == [("ops", "md0\tok\ndegraded \\x1b[31m\\xff\n")] * 2


def test_a_job_that_inherits_nothing_mails_its_output_to_its_mailto(daemon):
    config = """
        mail_to = "ops"
        on_failure = "true"
        jobs.a = {command = "echo hi", mail_output = true, inherit = false, env.MAILTO = "ann"}
    """
    assert mail_of(daemon, config, "a") == [("ann", "hi\n")]


def test_the_output_of_a_batch_is_one_mail_and_a_flood_is_cut_short(daemon):
    (batch := daemon.scratch / "a.tasks").write_text("echo first\nseq 200000\n")
    config = f'jobs.a = {{command = "{batch}", mail_output = true, mail_to = "ops"}}'
    [(_, body)] = mail_of(daemon, config, "a")
    assert body.startswith("first\n1\n")
    assert body[1 << 20 :] == "\n[spoold: for the rest, run: spoold log 1]\n"


@pytest.mark.slow
def test_output_that_sendmail_puts_off_is_mailed_later(daemon):
    sendmail = Sendmail(daemon)
    sendmail.broken.write_text("ann\n")
    daemon.start('jobs.a = {command = "echo dégradé", mail_output = true, env.MAILTO = "ann"}')
    daemon.run("submit", "--job=a")
    until(lambda: "mail to ann: sendmail failed" in daemon.journal())
    sendmail.broken.unlink()
    [mail] = sendmail.until_mails(1)
    assert (mail["Arguments"], mail.get_content()) == ("-i ann", "dégradé\n")
    assert sendmail.subjects() == ["output of task 1 (a)"]


def test_a_queue_with_no_spool_has_no_directory_and_runs_what_is_submitted(daemon):
    daemon.start(
        'spool = ""\nqueues.cron.spool = ""\njobs.a = {command = "echo hi", queue = "cron"}'
    )
    assert daemon.run("submit", "--job=a", "--wait").stdout == "hi\n"
    daemon.run("reload")
    daemon.wait()
    assert "queue cron: " in daemon.run("check").stdout
    assert not daemon.spool.exists() and not (daemon.root / "spool.d/cron").exists()
    assert [queue["spool"] for queue in daemon.json("status")["queues"]] == [None, None]
    daemon.stop()
    assert "Left alone" not in daemon.run("status", status=None).stdout


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ('queues.a = {spool = "", handler = "cat"}', 'has a "handler", which needs a "spool"'),
        ('jobs.a.shell = "sh"', 'has "shell", which needs a "command"'),
    ],
)
def test_a_key_that_could_have_no_effect_is_refused(daemon, config, complaint):
    daemon.configure(config)
    assert complaint in daemon.run("check", status=78).stderr
