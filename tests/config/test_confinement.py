"""What the key `systemd` refuses. tests/acceptance/test_confinement.py has what it does."""

import pytest

from spoold.config import confinement
from spoold.model.values import BadValue

JOB = '[jobs.j]\nsystemd = ["PrivateTmp=yes"]\n'
QUEUE = '[queues.q]\nsystemd = ["PrivateTmp=yes"]\n'


@pytest.mark.parametrize(
    "name",
    [
        *("User", "DynamicUser", "Type", "ExecStartPre", "ExecStopPost", "Restart", "KillMode"),
        *("RemainAfterExit", "StandardOutput", "Environment", "SetCredential", "ConditionHost"),
        *(" User", "PrivateTmp=yes\nUser"),
    ],
)
def test_a_property_that_takes_control_or_is_public_is_refused_without_its_value(name):
    with pytest.raises(BadValue) as refusal:
        confinement.properties(["PrivateTmp=yes", f"{name}=swordfish"])
    assert "swordfish" not in str(refusal.value)


def test_a_property_whose_name_only_begins_like_one_of_those_is_taken():
    settings = ["EnvironmentFile=/a", "SetCredentialEncrypted=a:b", "ExecPaths=/usr"]
    assert confinement.properties(settings) == settings


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        (QUEUE, 'needs a "user"'),
        (f'{QUEUE}user = "nobody"\nbackend = "slurm"', "does not work on Slurm"),
        (JOB, 'needs a "command"'),
        ('user = "nobody"\nsystemd = ["EnvironmentFile="]', "Name a file"),
        (f'backend = "slurm"\n{JOB}command = "true"', "does not work on Slurm"),
    ],
)
def test_check_finds_a_list_that_cannot_hold(daemon, config, complaint):
    daemon.configure(config)
    assert complaint in daemon.run("check", status=78).stderr


def test_without_systemd_check_says_so_and_not_even_a_queued_task_runs(daemon):
    daemon.env["PATH"] = "/nowhere"  # no systemd-run, whatever this host runs
    job = f'[jobs.j]\ncommand = ": > {daemon.scratch}/ran"\n'
    daemon.start(job)
    daemon.run("pause")
    daemon.run("submit", "--job", "j")
    daemon.reload(f'{job}systemd = ["PrivateTmp=yes"]')
    daemon.run("resume")

    assert "systemd is not running" in daemon.wait(1, status=1).stderr
    assert "systemd is not running" in daemon.run("check", status=78).stderr
    assert not (daemon.scratch / "ran").exists()
