"""Anyone may write a hot folder, and gains nothing but a run of its handler."""

import os
import stat

import pytest

from tests.rigs.tracer import Step, Tracer, resume
from tests.rigs.waiting import until

pytestmark = pytest.mark.root

CONFIG = """handler = 'cat "$1"'\nsettle = 0.01\nuser = "{}"\n"""


def open_folder(daemon, handler_user):
    daemon.spool.mkdir()
    daemon.spool.chmod(0o777)
    daemon.start(CONFIG.format(handler_user))
    assert (daemon.spool.stat().st_uid, stat.S_IMODE(daemon.spool.stat().st_mode)) == (0, 0o777)


def all_output(daemon):
    return "".join(daemon.run("log", task["id"], status=None).stdout for task in daemon.tasks())


def test_a_folder_that_others_can_write_needs_a_user(daemon, user):
    daemon.spool.mkdir()
    (daemon.spool / "inbox").mkdir()
    os.chown(daemon.spool / "inbox", user("games").uid, -1)
    daemon.start("""handler = 'cat "$1"'\nsettle = 0.01""")
    user("games").shell(f"echo data > {daemon.spool}/inbox/a")
    assert 'must say which "user"' in daemon.wait(status=1).stderr
    daemon.spool.chmod(0o777)
    assert 'must say which "user"' in daemon.run("check", status=78).stderr


def test_a_private_upload_is_handled_and_out_of_its_uploaders_reach(daemon, user):
    open_folder(daemon, "backup")
    daemon.run("pause")
    games = user("games")
    games.shell(f"cd {daemon.spool}; umask 077; mkdir in; echo mine > in/.a; mv in/.a in/a")
    daemon.until_count("queued", 1)
    path = daemon.show("in/a")["file"]
    for attempt in ("cat $F", "echo > $F", "rm $F", "ls ${F%/*}", "ls ${F%/*/*}"):
        assert "Permission denied" in games.shell(f"F={path}; {attempt}", status=None).stderr
    daemon.run("resume")
    daemon.wait()
    assert daemon.log("in/a") == "mine\n"
    assert "Permission denied" in games.shell(f"ls {daemon.spool}/.done", status=2).stderr


def test_an_uploader_cannot_lead_a_handlers_path_elsewhere(daemon, user, secret):
    daemon.spool.mkdir(0o700)
    os.chown(daemon.spool, (games := user("games")).uid, -1)
    daemon.start(f"""handler = '{daemon.gate()}; cat "$1"'\nsettle = 0.01\nuser = "root" """)
    games.shell(f"echo mine > {daemon.spool}/a")
    daemon.until_count("running", 1)
    path = daemon.show("a")["file"]  # which `ps` shows to anyone
    swap = f"F={path}; mv ${{F%/*/*}} {daemon.spool}/.away; mkdir -p ${{F%/*}}; ln -s {secret} $F"
    assert "Permission denied" in games.shell(swap, status=1).stderr
    daemon.open()
    daemon.wait()
    assert daemon.log("a") == "mine\n"
    until(lambda: not [*daemon.root.rglob(".spoold-*")])


def test_what_an_uploader_cannot_read_never_reaches_the_handler(daemon, user, secret):
    games = user("games")
    (home := daemon.root / "home").mkdir()
    (home / "tree/closed").mkdir(0o700, parents=True)
    for path, mode in (("moved", 0o600), ("tree/inner", 0o600), ("tree/closed/inner", 0o644)):
        (home / path).write_text("hunter2")
        (home / path).chmod(mode)
        os.utime(home / path, (1e9, 1e9))
    for path in (home, home / "tree"):
        os.chown(path, games.uid, -1)
    open_folder(daemon, "root")
    games.shell(f"cd {daemon.spool}; ln -s {secret} soft; ln -s {secret.parent} dir; mv {home}/* .")
    os.link(secret, daemon.spool / "hard")  # as any user can where fs.protected_hardlinks is off
    daemon.wait(status=1)
    assert daemon.states() == dict.fromkeys(
        ["moved", "tree/inner", "tree/closed/inner", "hard"], "rejected"
    )
    assert (daemon.spool / ".failed/moved").exists()
    assert os.listdir(secret.parent) == [secret.name]


def test_a_failed_file_that_is_swapped_for_a_link_is_not_taken_back(daemon, user, secret):
    games = user("games")
    open_folder(daemon, "root")
    games.shell(f"mkdir {daemon.spool}/.failed")
    daemon.run("pause")
    games.shell(f"echo data > {daemon.spool}/a")
    daemon.run("cancel", "a")
    until((daemon.spool / ".failed/a").exists)
    games.shell(f"ln -sf {secret} {daemon.spool}/.failed/a")
    daemon.run("resume")
    daemon.run("retry", "a")
    daemon.wait("a", status=1)
    assert "hunter2" not in all_output(daemon)


@pytest.mark.rig
@pytest.mark.parametrize("swapped", ["in", "in/secret.sh"])
def test_a_swap_for_a_link_during_the_claim_gains_nothing(daemon, user, secret, swapped):
    games = user("games")
    open_folder(daemon, "root")
    with Tracer(daemon.process.pid, "mkdirat", halt=Step("mkdirat", 1)) as tracer:
        games.shell(f"cd {daemon.spool}; mkdir .in; echo mine > .in/secret.sh; mv .in in")
        until(tracer.halted)
    target = secret.parent if swapped == "in" else secret
    games.shell(f"cd {daemon.spool}; mv {swapped} .moved; ln -s {target} {swapped}")
    resume(daemon.process.pid)
    until(daemon.tasks)
    daemon.wait(status=None)
    assert "hunter2" not in all_output(daemon)
    assert os.listdir(secret.parent) == [secret.name]
