"""Calls that may never return, and the loop that goes on meanwhile."""

import threading
import time
from concurrent.futures import CancelledError
from functools import partial

from spoold.reporting.health import Health
from spoold.system import io_thread
from spoold.system.io_thread import IoThread, blocking
from spoold.system.loop import Loop
from tests.rigs.waiting import until


def begin(loop, steps):
    """Return a list that gets the value or the error of these steps."""
    outcome = []

    def coroutine():
        try:
            outcome.append((yield from steps))
        except OSError as error:
            outcome.append(error)

    loop.begin(coroutine())
    return outcome


def turn_until(loop, condition):
    end = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < end
        loop.turn(0.05)


def test_work_is_done_in_order_and_each_caller_gets_its_value_or_error():
    loop, order = Loop(), []
    thread = IoThread(loop)
    for number in range(20):
        begin(loop, thread.do(partial(order.append, number)))
    failure = begin(loop, thread.do(partial(open, "/nonexistent")))
    value = begin(loop, thread.do(lambda: 7))
    turn_until(loop, lambda: value)
    assert (order, type(failure[0]), value) == ([*range(20)], FileNotFoundError, [7])


def test_the_loop_turns_during_a_blocking_call_and_at_no_other_time():
    loop, ticks = Loop(), []

    def tick():
        while True:
            ticks.append(None)
            yield None

    def await_tick(_):
        before = len(ticks)
        until(lambda: len(ticks) > before)

    def ticks_during(sleep):
        before = len(ticks)
        sleep(0.1)
        return len(ticks) - before

    loop.begin(tick())
    sleeps = time.sleep, blocking(await_tick), time.sleep
    counts = begin(loop, IoThread(loop).call(lambda: [ticks_during(each) for each in sleeps]))
    turn_until(loop, lambda: counts)
    assert [count > 0 for count in counts[0]] == [False, True, False]


def test_a_stall_fails_the_impatient_and_alerts_once_until_it_ends(monkeypatch):
    monkeypatch.setattr(io_thread, "STALLED", 0.3)
    loop, health, alarms, answer = Loop(), Health(), [], threading.Event()
    health.listener = lambda _, alarm: alarms.append(alarm and alarm.queue)
    thread = IoThread(loop, health, "/mnt/far", "scans")
    patient = begin(loop, thread.do(answer.wait))
    impatient = begin(loop, thread.do(int, patience=0.1))
    turn_until(loop, lambda: alarms and impatient)
    assert isinstance(impatient[0], TimeoutError)
    assert "/mnt/far" in health.troubles()[0]
    answer.set()
    turn_until(loop, lambda: patient)
    assert (alarms, health.troubles()) == (["scans", None], [])


def test_a_cancelled_function_only_cleans_up_once_its_call_returns():
    loop, did, answer = Loop(), [], threading.Event()

    def function():
        try:
            did.append("asked")
            blocking(answer.wait)()
            did.append("went on")
        except CancelledError:
            blocking(did.append)("cleaned up")

    begin(loop, (thread := IoThread(loop)).call(function))
    turn_until(loop, lambda: did)
    thread.cancel(then=partial(did.append, "closed"))
    answer.set()
    turn_until(loop, lambda: "closed" in did)
    assert did == ["asked", "cleaned up", "closed"]
