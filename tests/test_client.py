"""`from spoold import Client`."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta

import pytest

import spoold
from spoold import Client
from spoold.protocol import messages
from spoold.protocol.queries import Status
from spoold.system import channel
from tests.rigs import manual
from tests.rigs.users import Line
from tests.rigs.waiting import PATIENCE, until


@pytest.fixture
def spool(daemon):
    with Client(root=daemon.start("slots = 4\n[queues.other]").root) as client:
        yield client


def test_a_task_is_submitted_waited_for_and_read(spool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLOUR", "green")
    line = 'cat; echo "$PWD $COLOUR $A $(umask) $1"; echo oops >&2; exit 5'
    options = {"env": {"A": "b,c=d"}, "umask": 0o027, "timeout": timedelta(minutes=10)}
    task = spool.submit(["sh", "-c", line, "sh", tmp_path / "$(x)"], stdin=b"\xff", **options)
    result = task.wait()
    assert (result.state, result.exit_code, result.reason) == ("failed", 5, "exit status 5")
    assert task.output() == b"\xff" + f"{tmp_path} green b,c=d 0027 {tmp_path}/$(x)\n".encode()
    assert task.output("stderr") == b"oops\n"
    assert task.accepted_at <= result.started_at <= result.ended_at <= datetime.now().astimezone()
    assert spool.get("sh") == spool.get(task.id) == result


def test_tasks_are_listed_cancelled_and_retried(daemon, spool):
    first = spool.submit(["sh", "-c", daemon.gate()], name="a[1]", queue="other")
    second = spool.submit(["true"], name="a1", after=first, lock=["x", "y"])
    with pytest.raises(spoold.TimedOut):
        second.wait(timeout=0)
    assert [task.id for task in spool.list(state="queued", queue="default")] == [second.id]
    spool.cancel("a[1]")
    assert (first.wait().state, second.wait().state) == ("cancelled", "skipped")
    daemon.open()
    first.retry()
    assert second.wait("1m").state == "succeeded"
    assert [task.name for task in spool.list("a*", since=timedelta(hours=1))] == ["a[1]", "a1"]
    with pytest.raises(spoold.Refusal, match="already ended"):
        second.cancel()


def test_a_batch_runs_in_stages_and_its_words_stay_as_they_are(spool):
    words = ["a\nwait\n", "it's $(x) &", "\\", "é\u00a0\r", "\udcff", "“x”", "", "#"]
    stages = [["printf", "%s|", word] for word in words], [["false"]], [["echo", "never"]]
    batch = spool.submit_batch(*stages, name="nightly")
    assert batch.wait().state == "failed"
    assert batch.output() == os.fsencode("".join(f"{word}|" for word in words))
    assert [task.state for task in spool.list("nightly:*")][-2:] == ["failed", "skipped"]


def test_each_mistake_has_its_type_and_queues_nothing(spool):
    for command in ("echo hello", [], ["echo", 1], ["a\0"]):
        with pytest.raises(spoold.WrongUsage):
            spool.submit(command)
    with pytest.raises(spoold.WrongUsage, match='Did you mean "timeout"'):
        spool.submit(["true"], timeuot=1)
    with pytest.raises(spoold.WrongUsage, match="bytes"):
        spool.submit(["cat"], stdin="text")
    with pytest.raises(spoold.Refusal, match="no queue"):
        spool.submit(["true"], queue="absent")
    for absent in (7, "*"):
        with pytest.raises(spoold.NotFound):
            spool.get(absent)
    assert spool.list() == []


def test_output_with_a_gap_is_an_error_unless_a_part_will_do(daemon):
    with Client(daemon.start('max_output = "1K"').root) as spool:
        task = spool.submit(["seq", "100000"]).wait()
        with pytest.raises(spoold.OutputLost):
            task.output()
        assert task.output(partial=True).endswith(b"\n100000\n")


def test_threads_share_a_client_and_their_waits_outlive_a_restart(daemon, spool):
    def work(number):
        task = spool.submit(["sh", "-c", f"{daemon.gate()}; echo {number}"])
        return task.wait().output()

    with ThreadPoolExecutor(12) as pool:
        outputs = pool.map(work, range(12))
        until(lambda: len(spool.list()) == 12)
        daemon.restart(signal.SIGKILL)
        daemon.open()
        assert list(outputs) == [b"%d\n" % number for number in range(12)]


def test_a_forked_child_does_not_use_its_parents_connection(daemon):
    program = """if True:
        import os
        from spoold import Client
        spool = Client()
        spool.list()
        name = "parent" if (child := os.fork()) else "child"
        assert all(spool.submit(["true"], name=name, delay=99).name == name for _ in range(50))
        raise SystemExit(child and os.wait()[1])
    """
    daemon.start()
    assert daemon.popen([sys.executable, "-c", program]).wait(PATIENCE) == 0
    assert daemon.counts()["queued"] == 100


@pytest.fixture
def stand_in(make_daemon):
    """A root whose socket is the test's own: its listener, and a client that connects to it."""
    root = make_daemon()
    os.mkdir(os.path.dirname(root.paths.socket))
    with channel.listen(root.paths.socket) as listener, Client(root.root) as client:
        listener.settimeout(PATIENCE)
        yield listener, client


def forward(listener, daemon):
    """Pass one request on to the daemon, and return the caller's connection and the reply."""
    caller = Line(listener.accept()[0])
    with Line.to(daemon) as line:
        line.socket.sendall(channel.encode(caller.receive(), caller.payload))
        return caller.socket, line.receive()


def test_a_submission_whose_reply_is_lost_in_a_crash_makes_one_task(daemon, stand_in):
    listener, spool = stand_in
    daemon.start()
    with ThreadPoolExecutor() as pool:
        task = pool.submit(spool.submit, ["sh", "-c", daemon.mark("ran")])
        connection, lost = forward(listener, daemon)
        daemon.restart(signal.SIGKILL)
        connection.close()
        connection, reply = forward(listener, daemon)
        with connection:
            connection.sendall(channel.encode(reply))
        assert task.result().id == lost["id"]
    daemon.wait()
    assert (daemon.trace(), len(daemon.tasks())) == (["ran"], 1)


@pytest.mark.parametrize(("is_read", "error"), [(True, spoold.NoAnswer), (False, spoold.NoDaemon)])
def test_a_caller_can_tell_unknown_from_not_taken(stand_in, monkeypatch, is_read, error):
    listener, spool = stand_in
    monkeypatch.setattr("spoold.protocol.transport.PATIENCE", 0)
    with ThreadPoolExecutor() as pool:
        task = pool.submit(spool.submit, ["true"])
        with closing(listener.accept()[0]) as connection:
            Line(connection).receive() if is_read else connection.recv(1, socket.MSG_PEEK)
            listener.close()
        assert type(task.exception()) is error


def test_a_daemon_of_the_first_release_is_named_as_too_old(stand_in):
    listener, spool = stand_in
    its_words = "the request is unknown. If spoold was upgraded, restart the daemon."
    with ThreadPoolExecutor() as pool:
        task = pool.submit(spool.submit, ["true"])
        with Line(listener.accept()[0]) as line:
            line.receive()
            line.socket.sendall(channel.encode({"error": its_words, "status": 1}))
        with pytest.raises(spoold.WrongVersion, match=r"daemon \(0.1.0\) is too old"):
            task.result()


@pytest.mark.parametrize(("step", "words"), [(1, "too old"), (-1, "too new")])
def test_a_daemon_names_both_versions_to_a_client_of_another_revision(daemon, step, words):
    with Line.to(daemon.start()) as line:
        reply = line.ask(Status(), client=[messages.REVISION + step, "9.9"])
    assert f"({spoold.__version__}) is {words} for this spoold (9.9)" in reply["error"]
    assert reply["status"] == spoold.WrongVersion.status


def test_the_package_loads_nothing_and_the_client_only_the_standard_library():
    program = """if True:
        import sys
        before = set(sys.modules)
        import spoold
        assert set(sys.modules) - before == {"spoold"}
        from spoold import *
        loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
        assert loaded - sys.stdlib_module_names == {"spoold"}, loaded
        assert not loaded & {"sqlite3", "subprocess", "asyncio"}, loaded
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_types_and_the_reference_have_every_public_name():
    stub = (manual.PROJECT / "spoold/__init__.pyi").read_text()
    page = (manual.PROJECT / "docs/reference/python.md").read_text()
    methods = [name for name in vars(Client) if not name.startswith("_")]
    assert [name for name in spoold.__all__ if f"import {name} as {name}\n" not in stub] == []
    assert [name for name in [*spoold.__all__, *methods] if f"`{name}" not in page] == []


def test_a_name_of_digits_is_never_taken_for_an_id(daemon):
    with Client(root=daemon.start().root) as spool:
        spool.submit(["true"])
        named = spool.submit(["true"], name="1")
        assert spool.get("1").id == named.id != 1
