"""Input past a limit is refused before it is read, and nobody else has to wait for it."""

import os
import random
import re
import select
import signal
import struct
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from spoold.daemon.api import server
from spoold.model import script
from spoold.protocol import messages
from spoold.protocol.commands import Cancel
from spoold.protocol.output import OpenLog
from spoold.protocol.queries import Find, Metrics, Status, WaitFor
from spoold.system import channel
from tests.rigs import processes
from tests.rigs.users import Line, User, submission
from tests.rigs.waiting import PATIENCE, until

pytestmark = pytest.mark.slow


@pytest.fixture
def served(daemon):
    return daemon.start("slots = 2\nsettle = 0.01")


def require_service(daemon):
    daemon.drop("dropped.sh", "true")
    daemon.wait("dropped.sh", daemon.submit("true"))
    assert daemon.journal().count(" is ready: ") == 1


def frame(head, head_length=None, payload_length=0):
    return struct.pack("!BII", channel.VERSION, head_length or len(head), payload_length) + head


def figure(daemon, file, name):
    text = Path(f"/proc/{daemon.process.pid}/{file}").read_text()
    return int(re.search(rf"{name}:\s*(\d+)", text)[1])


def test_clients_that_stall_hold_up_nothing(served):
    served.wait(task := served.submit("seq 300000"))
    whole = channel.encode(*messages.encode(submission("/bin/true")))
    with ExitStack() as stack:
        lines = [stack.enter_context(Line.to(served)) for _ in range(5)]
        for line, length in zip(lines, (0, 1, 9, len(whole) - 1), strict=False):
            line.socket.sendall(whole[:length])
        for _ in range(20):  # far more than its socket holds, and it reads none
            lines[-1].send(OpenLog([task]))
        require_service(served)
    assert "by-hand" not in served.states()


def test_a_garbled_message_gets_an_error_and_harms_nothing(served):
    noise = random.Random(1).randbytes(5000)
    heads = [b"{", b"[]", b"{}", b"\xff\xfe", b"[" * 100_000, b'{"ask": []}', b"1" * 10_000, noise]
    heads += [b'{"ask": "show", "id": %s}' % each for each in (b"1e999", b'"1"', b"9" * 30)]
    for message in [b"GET / HTTP/1.1\r\n\r\n", noise, *map(frame, heads)]:
        with Line.to(served) as line:
            line.socket.sendall(message)
            assert line.receive()["error"], message[:40]
    require_service(served)


@pytest.mark.parametrize("lengths", [(channel.MAX_HEAD + 1, 0), (2, 2**32 - 1)], ids=str)
def test_an_oversized_message_is_refused_by_its_first_bytes(served, lengths):
    with Line.to(served) as line:
        line.socket.sendall(frame(b"", *lengths))
        assert "too large" in line.receive()["error"]
        assert line.receive() is None


def test_many_large_messages_at_once_cannot_use_up_the_daemons_memory(served):
    unfinished = frame(b"{}", payload_length=channel.MAX_PAYLOAD) + bytes(channel.MAX_PAYLOAD - 1)
    with ExitStack() as stack:
        for _ in range(server.MAX_BUFFERED // channel.MAX_PAYLOAD + 1):
            line = stack.enter_context(Line.to(served))
            with suppress(ConnectionError):
                line.socket.sendall(unfinished)
        assert "on its way at once" in line.receive()["error"]
        require_service(served)


@pytest.mark.root
def test_one_users_connections_are_limited_and_shut_out_nobody_else(daemon, bundle):
    daemon.start(wrapper=["prlimit", "--nofile=128"])
    with ExitStack() as stack:
        lines = [stack.enter_context(Line.to(daemon)) for _ in range(200)]
        assert "more than 32 connections" in lines[-1].receive()["error"]
        assert "connections" in daemon.run("status", status=1).stderr
        assert User("nobody", daemon, bundle).json("list") == []
        daemon.drop("a.sh", daemon.mark("ran"))
        daemon.until_marked("ran")
    until(lambda: daemon.run("status", status=None).returncode == 0)


def test_a_pattern_that_is_too_long_for_the_database_is_only_refused(served):
    served.wait(served.submit("true"))
    pattern = "*" * 60_000
    served.run("show", pattern, status=1)
    served.run("submit", "--after", pattern, "--", "true", status=1)
    require_service(served)


def test_a_submission_that_only_just_fits_a_message_does_not_end_the_daemon(served):
    room = channel.MAX_HEAD - len(channel.encode(*messages.encode(submission("/bin/true")))) - 10
    with Line.to(served) as line:
        answer = line.ask(submission("/bin/true", env={"A": "x" * room}))
    if "error" not in answer:
        served.wait(answer["id"], status=1)
    require_service(served)


@pytest.mark.parametrize(("kind", "item"), [(Cancel, 1), (WaitFor, 1), (Find, "*")])
def test_a_request_with_millions_of_items_is_refused(served, kind, item):
    served.submit("true")
    with Line.to(served) as line:
        assert "error" in line.ask(kind([item] * 3_000_000))
    require_service(served)


def test_a_drop_of_ten_gigabytes_is_rejected_unread(served):
    require_service(served)
    before = figure(served, "io", "rchar")
    os.truncate(draft := served.drop(".huge.sh", "#!/bin/sh\n"), 10**10)
    draft.rename(served.spool / "huge.sh")
    served.wait("huge.sh", status=1)
    assert "larger than 64 MiB" in served.show("huge.sh")["reason"]
    assert figure(served, "io", "rchar") - before < script.MAX_SIZE // 8
    assert [path.stat().st_size for path in served.spool.glob(".rejected/*/*")] == [10**10]


def test_a_submitted_script_of_ten_gigabytes_is_refused(served):
    (path := served.scratch / "huge.sh").touch()
    os.truncate(path, 10**10)
    assert "larger than 64 MiB" in served.run("submit", path, status=1).stderr


def test_a_header_past_its_limit_is_refused(served):
    header = "# spoold: env=A=1\n" * (script.MAX_HEADER // 10)
    assert "longer than 64 KiB" in served.run("submit", "-", input=header, status=1).stderr


def test_a_hundred_thousand_ignored_files_hold_up_nothing(daemon):
    daemon.spool.mkdir(0o700)
    for number in range(100_000):  # links, which are ten times cheaper to make than files
        if not number % 50_000:
            original = daemon.drop(f".{number}", "true")
        else:
            os.link(original, f"{daemon.spool}/{number}.tmp")
    daemon.start("settle = 0.01")
    descriptors = processes.descriptors(daemon.process.pid)
    with Line.to(daemon) as other, Line.to(daemon) as scanning, select.epoll() as answers:
        for line in (other, scanning):
            line.ask(Metrics())
            answers.register(line.socket, select.EPOLLIN)
        daemon.process.send_signal(signal.SIGSTOP)  # so that it finds both requests waiting
        scanning.send(Status())
        other.send(Metrics())
        daemon.process.send_signal(signal.SIGCONT)
        first, _ = answers.poll(PATIENCE)[0]  # epoll keeps the order in which they came
        assert first == other.socket.fileno()
        (queue,) = scanning.receive()["queues"]
    assert queue["left_alone_count"] == 100_000 and len(queue["left_alone"]) <= 100
    require_service(daemon)
    assert processes.descriptors(daemon.process.pid) < descriptors + 20
