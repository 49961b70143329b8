"""What is wrong with one spool takes only that one out of service, until it is mended."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.rigs.waiting import until

QUEUES = "settle = 0.01\n{hook}\n[queues.bad]\nspool = '{root}/in/bad'"


@pytest.mark.parametrize(
    ("harm", "cure"),
    [
        ("chmod 777 in/bad", "chmod 700 in/bad"),
        ("chmod 777 in", "chmod 755 in"),
        ("rm -r in; touch in", "rm in"),
        pytest.param("chown games in/bad", "chown root in/bad", marks=pytest.mark.root),
    ],
    ids=["open", "open-parent", "unmakeable", "anothers"],
)
def test_a_faulty_spool_alerts_once_stops_no_other_queue_and_mends_itself(daemon, harm, cure):
    hook = f"on_failure = '{daemon.mark('told:$SPOOLD_QUEUE')}'"
    daemon.configure(QUEUES.format(hook=hook, root=daemon.root))
    (daemon.root / "in/bad").mkdir(parents=True)
    subprocess.run(["sh", "-ec", harm], cwd=daemon.root, check=True)
    daemon.start().until_marked("told:bad")
    daemon.restart()
    (trouble,) = daemon.json("status")["troubles"]
    assert 'queue "bad": no drop is taken' in trouble
    daemon.run("check", status=78)
    daemon.drop("good.sh", daemon.mark("good"))
    daemon.wait()

    subprocess.run(["sh", "-ec", cure], cwd=daemon.root, check=True)
    until(lambda: not daemon.json("status")["troubles"])
    (daemon.root / "in/bad/mended.sh").write_text(daemon.mark("mended"))
    daemon.wait()
    assert daemon.trace() == ["told:bad", "good", "mended"]


def test_nothing_is_taken_from_a_spool_that_has_been_moved_away(daemon):
    daemon.start("settle = 0.01")
    with open(daemon.spool / "old.sh", "w") as file:
        print(daemon.mark("old"), file=file)
        daemon.spool.rename(away := daemon.root / "away")
    until(daemon.spool.exists)
    daemon.drop("new.sh", daemon.mark("new"))
    daemon.wait()
    assert daemon.trace() == ["new"] and (away / "old.sh").exists()


def test_idle_queues_cost_no_thread_or_inotify_instance(daemon):
    daemon.start("settle = 0.01\n" + "".join(f"[queues.q{n}]\n" for n in range(200)))
    daemon.drop("last.sh", daemon.mark("ran"), queue="q199")
    daemon.until_marked("ran")
    process = Path(f"/proc/{daemon.process.pid}")
    targets = [os.path.realpath(fd) for fd in (process / "fd").iterdir()]
    assert sum("inotify" in target for target in targets) == 1
    assert len([*(process / "task").iterdir()]) == 2  # the loop's, and one that starts helpers
