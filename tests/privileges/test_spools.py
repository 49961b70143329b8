"""A spool's user controls all that lies in it, and root's daemon works there."""

import os
import stat
from itertools import takewhile

import pytest

from spoold.guard.copies import PREFIX
from spoold.store import claims, migrations
from tests.rigs import processes
from tests.rigs.tracer import Step, Tracer, resume
from tests.rigs.users import with_groups
from tests.rigs.waiting import PATIENCE, until

pytestmark = pytest.mark.root


@pytest.fixture
def spool(served):
    return served.root / "spool.d/own"


def ownership(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def require_untouched(daemon, secret):
    assert "secret-ran" not in daemon.trace()
    assert (ownership(secret.parent), ownership(secret)) == ((0, 0, 0o700), (0, 0, 0o600))
    assert os.listdir(secret.parent) == [secret.name]
    assert not any(b"hunter2" in path.read_bytes() for path in daemon.state.glob("spoold.db*"))


def test_others_cannot_drop(served, user):
    for name, spool in [("games", "spool"), ("mail", "spool.d/own"), ("games", "spool.d/shared")]:
        done = user(name).shell(f"echo true > {served.root}/{spool}/a.sh", status=2)
        assert "Permission denied" in done.stderr


def test_a_link_to_a_file_that_the_user_cannot_read_is_rejected(served, user, spool, secret):
    user("backup").shell(f"ln -s {secret} {spool}/soft.sh; ln -s {secret.parent} {spool}/folder")
    os.link(secret, spool / "hard.sh")  # as any user can where fs.protected_hardlinks is off
    os.link(secret, served.root / "spool.d/shared/shared.sh")
    served.wait(status=1)
    assert [*served.states().values()] == ["rejected"] * 4
    assert "backup cannot read it" in served.show("hard.sh")["reason"]
    require_untouched(served, secret)


@pytest.mark.parametrize(
    ("queue", "owner", "group", "mode", "state"),
    [
        ("spool", "games", 0, 0o600, "succeeded"),  # as `sudo mv` leaves it
        ("spool.d/own", "backup", 0, 0o000, "succeeded"),
        ("spool.d/own", "games", 0, 0o644, "succeeded"),
        ("spool.d/own", "games", 64003, 0o640, "succeeded"),  # one of backup's groups
        ("spool.d/own", "games", 64003, 0o604, "rejected"),
        ("spool.d/own", "mail", 0, 0o600, "rejected"),
        ("spool.d/shared", "mail", 0, 0o600, "succeeded"),
        ("spool.d/shared", "games", 64002, 0o640, "rejected"),
    ],
)
def test_whose_files_a_queue_takes(served, user, queue, owner, group, mode, state):
    (draft := served.scratch / "a.sh").write_text("true")
    os.chown(draft, user(owner).uid, group)
    draft.chmod(mode)
    draft.rename(served.root / queue / "a.sh")
    served.until_count(state, 1)


def test_a_header_cannot_choose_the_user(served, spool):
    served.drop("a.sh", "# spoold: user=root\nwhoami", queue="own")
    served.wait(status=1)
    assert served.states() == {"a.sh": "rejected"}


@pytest.mark.rig
@pytest.mark.parametrize("step", [Step("mkdirat", 1), Step("fsync", 1)], ids=lambda s: s.call)
@pytest.mark.parametrize("swapped", ["a.sh", ".spoold-*"], ids=["file", "claim-folder"])
def test_a_swap_for_a_link_during_the_claim_gains_nothing(
    served, user, spool, secret, step, swapped
):
    backup = user("backup")
    target = secret if swapped == "a.sh" else secret.parent
    with Tracer(served.process.pid, step.call, halt=step) as tracer:
        backup.shell(f"cd {spool}; echo whoami > .draft; mv .draft a.sh")
        until(tracer.halted)
    swap = f"name=$(echo {swapped}); mv $name .moved || true; ln -s {target} $name"
    backup.shell(f"cd {spool}; {swap}")
    resume(served.process.pid)
    backup.shell(f"echo whoami > {spool}/later.sh")
    served.wait("later.sh")
    served.wait(status=None)
    logs = {served.run("log", task["id"], status=None).stdout for task in served.tasks()}
    assert logs <= {"backup\n", ""}
    require_untouched(served, secret)


def test_a_claim_folder_that_the_user_made_is_not_trusted(served, user, spool, secret):
    served.stop()
    prefix = PREFIX + claims.state_id(migrations.open_to_read(served.paths))
    user("backup").shell(f"cd {spool}; ln -s {secret.parent} {prefix}-1; mkdir -m 700 {prefix}-2")
    (spool / f"{prefix}-2/planted.sh").write_text(served.mark("secret-ran"))
    served.start(wrapper=with_groups(served)).wait()
    assert served.tasks() == []
    require_untouched(served, secret)


@pytest.mark.parametrize("making", ["ln -s {vault}", "mkdir", "touch"])
def test_a_false_folder_for_rejects_leads_nowhere_and_holds_up_nothing(
    served, user, spool, secret, making
):
    backup = user("backup")
    backup.shell(f"cd {spool}; {making.format(vault=secret.parent)} .rejected; echo data > a.csv")
    served.until_count("rejected", 1)
    for number in range(1, 4):
        backup.shell(f"echo true > {spool}/{number}.sh")
        served.until_count("succeeded", number)
    until(lambda: len([*spool.glob(".spoold-*")]) <= 1)
    assert [path.read_text() for path in spool.glob(".*/**/a.csv")] == ["data\n"]
    require_untouched(served, secret)


def test_rejects_that_cannot_be_moved_aside_use_up_no_descriptors(served, user, spool):
    user("backup").shell(f"mkdir {spool}/.rejected")
    before = processes.descriptors(served.process.pid)
    for number in range(1, 9):
        served.drop(f"{number}.csv", "data", queue="own")
        served.until_count("rejected", number)
    until(lambda: processes.descriptors(served.process.pid) <= before + 2)


def test_a_spool_in_a_users_home_cannot_be_swapped_for_roots_directory(daemon, user, secret):
    backup = user("backup")
    (home := daemon.root / "home").mkdir()
    os.chown(home, backup.uid, backup.gid)
    backup.shell(f"mkdir -m 700 {home}/spool")
    daemon.start(f"user = 'backup'\nspool = '{home}/spool'")
    backup.shell(f"cd {home}; rmdir spool; ln -s {secret.parent} spool")
    assert "no drop is taken" in daemon.run("reload").stderr
    daemon.run("check", status=78)
    require_untouched(daemon, secret)


@pytest.mark.rig
def test_a_spool_that_is_a_link_only_while_it_is_opened_gives_nothing_away(daemon, user, secret):
    """In a sticky directory, the user can swap it after each check and back before the next."""
    backup = user("backup")
    (sticky := daemon.root / "sticky").mkdir()
    sticky.chmod(0o1777)
    spool = sticky / "spool"
    daemon.start(config := f"user = 'backup'\nspool = '{spool}'")
    pid = daemon.process.pid
    with Tracer(pid, "%%stat,openat", path=spool) as tracer:
        daemon.reload(f"{config}\nkeep = 1000")  # a queue that has changed is opened again
        steps = tracer.steps()
    opening = [step.call for step in steps].index("openat")
    daemon.configure(config)
    with Tracer(pid, "%%stat,openat", halt=steps[opening - 1], path=spool) as tracer:
        reload = daemon.begin("reload")
        until(tracer.halted)
    backup.shell(f"cd {sticky}; mv spool real; ln -s {secret.parent} spool")
    with Tracer(pid, "openat", halt=Step("openat", 1), path=spool) as tracer:
        resume(pid)
        until(lambda: tracer.steps() and processes.stat(pid)[0] in "tT")
    backup.shell(f"cd {sticky}; rm spool; mv real spool")
    resume(pid)
    reload.wait()
    require_untouched(daemon, secret)


@pytest.mark.parametrize(
    ("path", "change"),
    [
        ("spool", "chmod o+w"),
        ("spool", "chmod 1777"),
        ("spool", "chgrp games {0}; chmod g+w"),
        ("spool", "chown games"),
        ("spool.d", "chmod o+w"),
        ("spool.d", "chown games"),
        ("spool.d/own", "chown games"),
        ("spoold.toml", "chmod o+w"),
        ("spoold.toml", "chgrp games {0}; chmod g+w"),
        ("spoold.toml", "chown backup"),
        ("spoold.toml", "mv {0} scratch/config; ln -s scratch/config"),
        ("state", "chown games"),
        ("state/work", "chmod o+w"),
        ("run", "chmod o+w"),
        (".", "chmod o+w"),
        (".", "chown games"),
    ],
)
def test_a_place_that_others_could_write_or_swap_is_refused(daemon, user, path, change):
    daemon.configure("[queues.own]\nuser = 'backup'")
    for directory in ("spool", "spool.d/own", "state/work", "run"):
        (daemon.root / directory).mkdir(parents=True)
    user("root").shell(f"cd {daemon.root}; {change.format(path)} {path}")
    daemon.drop("a.sh", daemon.mark("ran"))
    command = "check" if path.startswith("spool") and path != "spoold.toml" else "serve"
    assert "is not safe" in daemon.run(command, status=78).stderr
    assert os.listdir(daemon.spool) == ["a.sh"] and daemon.trace() == []


@pytest.mark.rig
@pytest.mark.parametrize("looks_early", [1, 2])
def test_a_root_that_a_user_makes_just_before_the_daemon_does_is_refused(daemon, user, looks_early):
    daemon.scratch.chmod(0o1777)

    def launch(root, **options):
        gated = ["sh", "-c", f'{daemon.gate(f"{root.name}.go")}; exec "$@"', "sh"]
        process = daemon.launch("--root", root, wrapper=gated)
        return Tracer(process.pid, "%%stat,?mkdir,mkdirat", path=root, **options)

    with launch(daemon.scratch / "trial") as tracer:
        daemon.open("trial.go")
        until(lambda: " is ready: " in daemon.journal())
        looks = [*takewhile(lambda step: "mkdir" not in step.call, tracer.steps())]
    daemon.stop()
    with launch(root := daemon.scratch / "root", halt=looks[-looks_early]) as tracer:
        daemon.open("root.go")
        until(tracer.halted)
    user("games").shell(f"mkdir {root}")
    resume(daemon.process.pid)
    assert daemon.process.wait(PATIENCE) == 78
    assert "belongs to games" in daemon.journal()
    assert not (root / "state/spoold.db").exists()


def test_a_spool_that_is_opened_to_others_later_is_not_served(daemon, user):
    daemon.start("settle = 0.01")
    daemon.spool.chmod(0o777)
    user("nobody").shell(f"echo '{daemon.mark('ran')}' > {daemon.spool}/a.sh")
    until(lambda: "is not safe" in daemon.journal())
    assert daemon.trace() == [] and daemon.tasks() == []
