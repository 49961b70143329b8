"""Taking over the terminal for `top`, and giving it back as it was."""

import os
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rich.console import Group
from rich.live import Live

from spoold.cli.views import printing, terminal
from spoold.cli.views.dashboard import Dashboard
from spoold.system.loop import Loop

_INTERVAL = 1.0
_STDIN = 0
_QUIT = 0  # among the numbers of signals
_LEAVING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP)


def watch(board: Dashboard) -> None:
    console = terminal.console()
    if console.is_dumb_terminal:
        printing.show(board.frame())
        return
    loop = Loop()

    def refresh() -> None:
        board.refresh()
        loop.call_later(_INTERVAL, refresh)

    loop.call_later(_INTERVAL, refresh)
    loop.on_signal(signal.SIGWINCH, lambda: None)  # each turn ends in a new frame
    while True:
        reasons: list[int] = []
        live = Live(console=console, screen=True, auto_refresh=False)
        with _signals(loop, reasons), _keys(loop, reasons), live:
            while not reasons:
                _paint(live, board)
                loop.turn()
        if reasons[0] == _QUIT:
            return
        signal.raise_signal(reasons[0])  # after Ctrl-Z and `fg`, it goes on from here


def _paint(live: Live, board: Dashboard) -> None:
    width, height = live.console.size
    blocks = (terminal.draw(block, width, wraps=False) for block in board.frame(height))
    live.update(Group(*blocks), refresh=True)


@contextmanager
def _signals(loop: Loop, reasons: list[int]) -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in _LEAVING}
    for number in before:
        loop.on_signal(number, partial(reasons.append, number))
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _keys(loop: Loop, reasons: list[int]) -> Iterator[None]:
    if not os.isatty(_STDIN):
        yield
        return

    def read() -> None:
        typed = os.read(_STDIN, 1024)
        if not typed or b"q" in typed.lower():
            reasons.append(_QUIT)

    before = termios.tcgetattr(_STDIN)
    tty.setcbreak(_STDIN)
    loop.watch(_STDIN, read)
    try:
        yield
    finally:
        loop.unwatch(_STDIN)
        if os.isatty(_STDIN):  # it may have been hung up
            termios.tcsetattr(_STDIN, termios.TCSAFLUSH, before)
