"""`spoold check`, on set-ups that are really broken."""

import os
import shlex
import socket
import subprocess

import pytest

from spoold.daemon import startup
from spoold.errors import BadConfig
from tests.packaging.project import run
from tests.rigs import needs
from tests.rigs.waiting import until

NOBODY = 65534
SFTP_SERVER = "/usr/lib/openssh/sftp-server"


@pytest.fixture
def served(daemon):
    """With all the files that a daemon leaves."""
    daemon.start("").stop()
    return daemon


def faults(daemon, status=78):
    return daemon.run("check", status=status).stderr


def follow_the_advice(said):
    for line in said.splitlines():
        run("sh", "-c", line.partition("Run: ")[2])


def within(daemon, namespaces, preparation):
    """Have commands run in namespaces of their own, so that the host is not touched."""
    script = f'{preparation}; exec "$@"'
    daemon.command = ["unshare", *namespaces, "sh", "-ec", script, "sh", *daemon.command]


def test_a_sound_set_up_passes_and_nothing_is_made(daemon):
    before = sorted(daemon.root.rglob("*"))
    assert "is absent, so the defaults hold" in daemon.run("check").stdout
    assert sorted(daemon.root.rglob("*")) == before

    daemon.start("slots = 3")
    assert f"3 slots; what is copied to {daemon.spool}" in daemon.run("check").stdout


@pytest.mark.parametrize(
    "modes",
    [
        {"spoold.toml": 0o666},
        {"spool": 0o777},
        {"state": 0o777},
        {"run": 0o777},
        {".": 0o777},
        {"state": 0o755, "state/output": 0o755, "state/spoold.db": 0o644, "spool": 0o703},
    ],
    ids=" ".join,
)
def test_wrong_modes_are_all_named_and_the_advice_mends_them(served, modes):
    for name, mode in modes.items():
        (served.root / name).chmod(mode)

    said = faults(served)

    assert {name: (served.root / name).stat().st_mode & 0o777 for name in modes} == modes
    follow_the_advice(said)
    served.run("check")


@pytest.mark.root
@pytest.mark.parametrize("name", ["spoold.toml", "spool", "state"])
def test_a_wrong_owner_is_named_and_the_advice_mends_it(served, name):
    os.chown(served.root / name, NOBODY, -1)
    follow_the_advice(faults(served))
    served.run("check")


@pytest.mark.root
def test_root_is_not_told_to_take_over_another_users_daemon(served):
    served.configure("")
    run("chown", "-R", "nobody", served.root)
    said = faults(served, status=77)
    assert "Run the check as that user" in said and "chown" not in said


@pytest.mark.root
def test_a_directory_that_a_queues_user_cannot_pass_is_named(daemon):
    daemon.configure('[queues.low]\nuser = "nobody"')
    daemon.root.chmod(0o700)
    follow_the_advice(faults(daemon))
    daemon.run("check")


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        ('[queues.b]\nuser = "no-such-user"', "useradd"),
        ('user = "root"\ngroup = "no-such-group"', "groupadd"),
        ('shell = "/bin/no-such-shell"', "Install it"),
    ],
)
def test_what_the_config_names_must_exist(daemon, config, advice):
    daemon.configure(config)
    said = faults(daemon)
    assert "no-such-" in said and advice in said


def test_a_damaged_state_is_found(served):
    with open(served.paths.database, "r+b") as database:
        database.seek(4096)
        database.write(b"\xff" * 40960)
    assert "is damaged" in faults(served, status=65)


@pytest.mark.root
@pytest.mark.parametrize("limit", ["watches", "instances"])
def test_it_finds_that_inotify_has_run_out(served, limit):
    within(served, ["--map-root-user"], f"echo 0 > /proc/sys/user/max_inotify_{limit}")
    assert f"fs.inotify.max_user_{limit}" in faults(served)


@pytest.mark.root
@pytest.mark.parametrize(
    ("options", "then", "words"),
    [("ro", ":", "read-only disk"), ("size=4k", "echo > filler", "full disk")],
)
def test_it_finds_a_state_that_cannot_be_written(served, options, then, words):
    state = shlex.quote(str(served.state))
    mount = f"mount -t tmpfs -o mode=711,{options} none {state}"
    within(served, ["--mount"], f"{mount}; cd {state}; {then}")
    assert words in faults(served)


@pytest.mark.root
@pytest.mark.rig
def test_it_finds_a_state_on_a_network_file_system(served):
    """sshfs stands for NFS, which needs a kernel module. Its server is at the end of a pipe."""
    needs.tools("sshfs", SFTP_SERVER)
    remote = served.state.rename(served.root / "remote")
    served.state.mkdir()
    ours, theirs = socket.socketpair()
    with ours, theirs:
        served.popen([SFTP_SERVER], stdin=theirs, stdout=theirs)
        mount = ["unshare", "--mount", "sshfs", "-f", "-o", "passive", f":{remote}", served.state]
        sshfs = served.popen(mount, stdin=ours, stdout=ours, stderr=subprocess.DEVNULL)
    until(lambda: "fuse.sshfs" in run("cat", f"/proc/{sshfs.pid}/mounts"))
    served.command = ["nsenter", f"--target={sshfs.pid}", "--mount", *served.command]

    assert f"{served.state} is on fuse.sshfs" in faults(served)


def test_a_renamed_queue_that_has_queued_tasks_fails_the_check_until_they_are_cancelled(daemon):
    daemon.start("[queues.old]").submit(":", "--queue", "old", "--delay", "1d")
    daemon.configure("[queues.new]")
    said = faults(daemon)
    assert 'no queue "old"' in said and "1 task of it cannot start" in said

    daemon.restart()
    daemon.run(*shlex.split(said.partition("run: spoold ")[2]))
    daemon.run("check")


def test_a_kernel_that_lacks_a_call_is_refused_by_name_and_no_drop_is_taken(daemon):
    needs.tools("strace")
    daemon.spool.mkdir(0o700)
    dropped = daemon.drop("task.sh", "true\n")
    old_kernel = ["strace", "-o/dev/null", "--inject=pidfd_open:error=ENOSYS"]
    daemon.command = [*old_kernel, *daemon.command]
    for command in ("check", "serve"):
        assert "pidfd_open, which came with Linux 5.3" in daemon.run(command, status=78).stderr
    assert dropped.exists()


def test_an_old_sqlite_is_refused_by_name(monkeypatch):
    monkeypatch.setattr("sqlite3.sqlite_version_info", (3, 31, 1))
    with pytest.raises(BadConfig, match=r"It needs SQLite 3\.34 or newer"):
        startup.require_host()


def test_a_temporary_file_is_tried_in_the_place_of_a_drop_in(daemon):
    drop_ins = daemon.root / "spoold.toml.d"
    drop_ins.mkdir(0o755)
    (drop_ins / "a.toml").write_text("a mistake")
    (drop_ins / "a.toml").chmod(0o666)
    (drop_ins / "b.toml").write_text("slots = 7")
    (drop_ins / "b.toml").chmod(0o644)
    draft = daemon.scratch / ".source"
    draft.write_text("slots = 5")
    draft.chmod(0o666)

    for name in ("a.toml", "a", drop_ins / "a.toml"):
        assert "7 slots" in daemon.run("check", draft, "--as", name).stdout
    assert "a.toml is not safe" in daemon.run("check", draft, "--as", "c.toml", status=78).stderr
    assert "would not be read" in daemon.run("check", draft, "--as", "a.conf", status=2).stderr
    assert "needs the FILE" in daemon.run("check", "--as", "a.toml", status=2).stderr


@pytest.mark.root
def test_a_limit_of_a_job_that_cannot_be_enforced_is_a_fault(daemon):
    daemon.configure("jobs.j = {command = 'true', memory = '1G'}")
    within(daemon, ["--map-root-user", "--mount"], "mount -t tmpfs none /run")
    assert 'job "j": memory needs a systemd scope' in faults(daemon)
