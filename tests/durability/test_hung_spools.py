"""A spool whose mount stops answering takes only its own queue out of service."""

import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path

import pytest

from spoold.protocol.queries import Look
from tests.rigs import processes
from tests.rigs.tracer import Step, Tracer
from tests.rigs.waiting import PATIENCE, until

pytestmark = [pytest.mark.root, pytest.mark.slow]

# Marks the file's content, and fails for one that says "bad".
HANDLER = """handler = 'word=$(cat "$1"); {mark}; test $word != bad'"""


def queue(name, spool, *lines):
    return "\n".join([f"[queues.{name}]", f"spool = '{spool}'", "settle = 0.01", *lines, ""])


def handler(daemon):
    return HANDLER.format(mark=daemon.mark("$word"))


def put(path, text):
    """Behind the mount, and whole at once."""
    until(path.parent.is_dir)  # a start waits only half a second for a spool to be made there
    (draft := path.with_name(".draft")).write_text(text)
    draft.rename(path)


def names_in(directory):
    return sorted(path.name for path in directory.rglob("*") if path.is_file())


def runs_local_work(daemon, word):
    daemon.drop(f"{word}.sh", daemon.mark(word))
    daemon.until_marked(word)


def waits_of(daemon):
    """Where each of its threads is in the kernel, and in which call."""
    threads = Path(f"/proc/{daemon.process.pid}/task").iterdir()
    return str(
        [((each / "wchan").read_text(), (each / "syscall").read_text()[:4]) for each in threads]
    )


@contextmanager
def stopping_at_each_request(mount):
    """The mount's server stops each time that it has read a request, before it answers."""
    pid = mount.server.pid
    try:
        with Tracer(pid, "read", halt=Step("read", "1+"), children=True) as tracer:
            yield tracer
    finally:
        mount.thaw()


def test_the_daemon_answers_while_any_one_call_of_intake_hangs(daemon, mount):
    """So a call that is added to intake is tested without anyone listing it."""
    scripts, data, local = mount.behind / "scripts", mount.behind / "data", daemon.root / "local"
    for directory in (scripts, data / "sub", local):
        directory.mkdir(mode=0o700, parents=True)
    put(scripts / "good.sh", daemon.mark("script"))
    put(scripts / "refused.sh", "# spoold: nonsense=1\n:")
    put(scripts / "empty.sh", "")
    for path, word in [(data / "sub/a", "good"), (data / "b", "bad"), (local / "c", "local")]:
        put(path, word)
        put(path.with_suffix(".ok"), "")
    daemon.start()
    first = daemon.submit(":")
    daemon.configure(
        queue("scripts", mount.path / "scripts")
        + queue("data", mount.path / "data", handler(daemon), "marker = '.ok'")
        + queue("local", local, handler(daemon), "marker = '.ok'", f"done = '{mount.path}/done'")
    )

    def use_every_part():
        daemon.run("reload")
        daemon.until_marked("script", "good", "bad", "local")
        until(lambda: names_in(data / ".failed") == ["b", "b.ok"])
        daemon.run("retry", "b")
        until(lambda: daemon.trace().count("bad") == 2)
        daemon.wait(status=1)
        until(lambda: names_in(data / ".failed") == ["b", "b.ok"])
        until(lambda: names_in(mount.behind / "done") == ["c", "c.ok"])

    hangs = 0
    with ThreadPoolExecutor() as pool, stopping_at_each_request(mount) as tracer:
        work = pool.submit(use_every_part)
        while not work.done():
            if tracer.has_halted_again():
                hangs += 1
                answer = pool.submit(daemon.ask, Look(first))
                assert wait([answer], PATIENCE / 8).done, waits_of(daemon)
                mount.thaw()
            else:
                time.sleep(0.0005)
    work.result()
    assert hangs > 100
    assert sorted(daemon.trace()) == ["bad", "bad", "good", "local", "script"]
    assert names_in(data / ".done") == ["a", "a.ok"]
    assert names_in(scripts / ".rejected") == ["refused.sh"]


def test_a_hung_spool_alerts_once_holds_up_no_command_and_goes_on_afterwards(daemon, mount):
    spool = mount.path / "far"
    config = f"on_failure = '{daemon.mark('told:$SPOOLD_QUEUE')}'\n" + queue("far", spool)
    daemon.start(config)
    assert (mount.behind / "far").is_dir()
    mount.hang()
    put(mount.behind / "far/waiting.sh", daemon.mark("waiting"))
    (trouble,) = daemon.json("status")["troubles"]
    assert f"{spool} does not answer" in trouble
    runs_local_work(daemon, "first")
    daemon.reload("slots = 3\n" + config)
    assert str(spool) in daemon.run("wait", status=1).stderr
    daemon.until_marked("told:far")

    assert daemon.stop() == 0
    daemon.start()
    runs_local_work(daemon, "second")
    daemon.run("wait", "--queue", "default")
    (trouble,) = daemon.json("status")["troubles"]
    assert f"{spool} does not answer" in trouble

    mount.thaw()
    daemon.until_marked("waiting")
    daemon.wait()
    assert daemon.trace() == ["first", "told:far", "second", "waiting"]
    assert not daemon.json("status")["troubles"]


def test_a_restart_in_a_hung_claim_adopts_the_tasks_and_handles_the_file_once(daemon, mount):
    daemon.start(queue("far", mount.path / "far", handler(daemon)))
    calls = "?rename,?renameat,renameat2"
    with Tracer(mount.server.pid, calls, halt=Step(calls, 1), children=True) as tracer:
        put(mount.behind / "far/job", "job")
        daemon.begin("status")  # which has the spool scanned
        until(tracer.halted)
    adopted = daemon.submit(f"{daemon.mark('first')}; {daemon.gate()}")
    daemon.until_marked("first")
    stopped = daemon.process
    stopped.send_signal(signal.SIGUSR2)
    # The kernel keeps the one thread whose request the server has read, until that is answered.
    until(lambda: processes.stat(stopped.pid)[0] == "Z")
    daemon.start()
    daemon.open()
    until(lambda: daemon.show(adopted)["state"] == "succeeded")
    runs_local_work(daemon, "second")
    mount.thaw()
    assert stopped.wait(PATIENCE) == 0
    until(lambda: not daemon.json("status")["troubles"])
    daemon.wait()
    assert sorted(daemon.trace()) == ["first", "job", "second"]
    until(lambda: not list((mount.behind / "far").glob(".spoold-*")))


def test_a_spool_goes_on_once_another_mount_takes_the_place_of_the_hung_one(daemon, mount):
    tasks = Path(f"/proc/{daemon.start().process.pid}/task")
    idle_threads = set(tasks.iterdir())
    daemon.reload(queue("far", mount.path / "far"))
    with Tracer(mount.server.pid, "pread64", halt=Step("pread64", 1), children=True) as tracer:
        put(mount.behind / "far/claimed.sh", daemon.mark("claimed"))
        daemon.begin("status")
        until(tracer.halted)
    assert daemon.json("status")["troubles"]
    subprocess.run(["umount", "--no-canonicalize", "--lazy", mount.path], check=True)
    subprocess.run(["mount", "--bind", mount.behind, mount.path], check=True)
    daemon.wait()
    assert not daemon.json("status")["troubles"]
    mount.thaw()  # the old claim wakes, and must go no further
    until(lambda: set(tasks.iterdir()) == idle_threads)
    assert daemon.trace() == ["claimed"]
    assert daemon.states() == {"claimed.sh": "succeeded"}


def test_a_file_that_was_claimed_on_a_hung_mount_waits_there_after_its_spool_has_moved(
    daemon, mount
):
    gated = f"handler = '{daemon.mark('began')}; {daemon.gate()}'"
    daemon.start(queue("data", mount.path / "data", gated))
    put(mount.behind / "data/scan", "text")
    daemon.run("status")
    daemon.until_marked("began")
    mount.hang()
    daemon.reload(queue("data", daemon.root / "data", gated))
    daemon.open()
    daemon.wait("scan")
    runs_local_work(daemon, "local")
    mount.thaw()
    until(lambda: names_in(daemon.root / "data/.done") == ["scan"])


def test_a_wait_ends_only_once_the_file_has_left_for_done(daemon, mount):
    daemon.start(queue("data", mount.path / "data", f"handler = '{daemon.gate()}'"))
    put(mount.behind / "data/scan", "text")
    waiter = daemon.begin("wait", "scan")
    daemon.until_count("running", 1)
    until(daemon.waiters)
    daemon.open()
    assert waiter.wait(PATIENCE) == 0
    assert names_in(mount.behind / "data/.done") == ["scan"]


@pytest.mark.parametrize("name", [".done", "other"])
def test_a_mount_that_hangs_within_a_local_spool_holds_up_no_other_queue(daemon, mount, name):
    (inner := daemon.root / "uploads" / name).mkdir(parents=True)
    put(inner.parent / "upload", "data")
    subprocess.run(["mount", "--bind", mount.path, inner], check=True)
    try:
        mount.hang()
        daemon.start(queue("uploads", inner.parent, handler(daemon)))
        until(lambda: "uploads does not answer" in daemon.journal())
        runs_local_work(daemon, "local")
        mount.thaw()
        daemon.wait()
    finally:
        subprocess.run(["umount", "--lazy", inner], check=True)
    assert daemon.states() == {"upload": "succeeded", "local.sh": "succeeded"}
