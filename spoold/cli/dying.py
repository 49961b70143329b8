"""Ending a command by the signal that interrupted it."""

import os
import signal
from typing import NoReturn


def die_of(number: int) -> NoReturn:
    """End this process by a signal. A calling shell stops its script only after such an end."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)
