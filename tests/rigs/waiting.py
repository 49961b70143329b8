"""Waiting for a condition, never for a fixed time."""

import time

PATIENCE = 60


def until(condition, timeout=PATIENCE):
    """The first true value that `condition` returns."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting; the last value was {value!r}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value
