"""max_output_total, for attempts that run and for those that have ended."""

from contextlib import suppress

import pytest

from tests.rigs.waiting import until
from tests.store.test_migrations import restore

pytestmark = pytest.mark.slow

MIB = 1 << 20


def on_disk(daemon):
    total = 0
    with suppress(FileNotFoundError):
        for path in daemon.state.glob("output/*/*/*/*.*"):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
    return total


def test_the_oldest_successes_lose_their_output_first_and_keep_what_they_saved(daemon):
    daemon.start('slots = 1\nmax_output_total = "1M"')
    daemon.drop("failed.sh", "head -c 300K /dev/zero; exit 1")
    daemon.wait("failed.sh", status=1)
    daemon.drop("saver.sh", "head -c 300K /dev/zero")
    daemon.wait("saver.sh")
    (saved := daemon.state / "output/0/2/1/saved").mkdir()
    (saved / "stdout.0").write_text("a backup")
    daemon.wait(*(daemon.submit("head -c 300K /dev/zero") for _ in range(2)))
    until(lambda: on_disk(daemon) <= MIB)

    removed = daemon.run("log", 2, status=1)
    assert "was removed to stay within max_output_total" in removed.stderr
    assert [len(daemon.log(task)) for task in (1, 3, 4)] == [300 << 10] * 3
    assert daemon.show(2)["state"] == "succeeded"
    assert (saved / "stdout.0").read_text() == "a backup"

    daemon.reload('slots = 1\nmax_output_total = "400K"')
    until(lambda: on_disk(daemon) <= 400 << 10)
    assert len(daemon.log(1)) == 300 << 10
    assert daemon.run("prune", "saver.sh").stdout == "1 record removed\n"
    assert not saved.exists()


def test_a_hundred_chatty_tasks_share_the_total_while_they_run(daemon):
    daemon.start('slots = 100\nmax_output_total = "8M"')
    (daemon.scratch / "gate").touch()
    holder = daemon.popen(["flock", "-F", "gate", "sh", "-c", "touch held; exec sleep 600"])
    until((daemon.scratch / "held").exists)
    line = f"seq 150000; {daemon.mark('x')}; flock -s gate true\n"
    (daemon.scratch / "chatty.tasks").write_text(line * 100)
    daemon.run("submit", "chatty.tasks")
    until(lambda: len(daemon.trace()) == 100)
    until(lambda: on_disk(daemon) <= 8 * MIB)
    holder.kill()
    daemon.wait(1)
    until(lambda: on_disk(daemon) <= 8 * MIB and not [*daemon.state.glob("growing/0-*")])
    text = daemon.run("log", 1).stdout
    assert text.count("1\n2\n3\n") == text.count("\n149999\n150000\n") == 100
    assert "max_output_total" in daemon.show(50)["history"][0]["note"]


def test_output_from_before_an_upgrade_counts_and_can_be_removed(daemon):
    restore(daemon, 1)
    (daemon.state / "output/0/1/1/stdout.0").write_bytes(bytes(MIB))
    daemon.start('keep = "36500d"')
    until(lambda: daemon.json("status")["output"]["used"] > MIB)
    daemon.reload('keep = "36500d"\nmax_output_total = "500K"')
    until(lambda: "was removed" in daemon.run("log", "done.sh", status=None).stderr)
    assert daemon.run("log", "failed.sh").stderr == "oops\n"
