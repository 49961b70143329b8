"""Somebody is told of a state that can store nothing, not even an alert."""

import os
import pwd
import signal

import pytest

from tests.rigs.disk import Disk
from tests.rigs.sendmail import Sendmail
from tests.rigs.waiting import until

pytestmark = pytest.mark.slow


@pytest.mark.root
@pytest.mark.rig
@pytest.mark.parametrize("can_commit", [False, True])
def test_a_full_disk_runs_the_hook_as_its_user_while_it_is_full(daemon, can_commit):
    hook = f'cd {daemon.scratch}; (id -u; echo "$SPOOLD_STATE"; cat) > draft; mv draft told'
    with Disk() as disk:
        disk.hold(daemon.state)
        daemon.start(f"user = 'nobody'\non_failure = '{hook}'")
        daemon.process.send_signal(signal.SIGSTOP)  # or it would alert while there is still room
        if can_commit:  # as when SQLite uses its log again; but then no runner can be made
            with open(daemon.state / "spoold.db-wal", "ab") as log:
                os.posix_fallocate(log.fileno(), 0, log.tell() + (4 << 20))
        disk.fill()
        daemon.process.send_signal(signal.SIGCONT)
        until((daemon.scratch / "told").exists)
    uid, state, report = (daemon.scratch / "told").read_text().split("\n", 2)
    assert (int(uid), state) == (pwd.getpwnam("nobody").pw_uid, "trouble")
    assert ("starting hooks: No space left" if can_commit else "disk is full") in report


def test_a_missing_state_is_mailed_once_and_work_goes_on_when_it_is_back(daemon):
    sendmail = Sendmail(daemon)
    daemon.start("mail_to = 'ops'")
    away = daemon.state.rename(daemon.root / "away")
    sendmail.until_mails(1)
    away.rename(daemon.state)
    daemon.wait(daemon.submit("false", "--name", "later"), status=1)
    sendmail.until_mails(2)
    first, second = sendmail.subjects()
    assert "spoold.db is no longer there" in first and "(later) failed" in second
