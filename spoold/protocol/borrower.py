"""Borrowing a queue's slots for commands that the caller starts itself.

The daemon lends against a handle: a lock that it hands over, and that the kernel frees when the
borrower dies. So the slots stay counted while the daemon is away, and never leak.
"""

import os
import time
from collections.abc import Callable

from spoold.channel import Channel, Head
from spoold.config.paths import Paths
from spoold.errors import NoDaemon, Refusal
from spoold.loop import Loop
from spoold.model.launch import TOKEN_VARIABLE
from spoold.protocol import messages
from spoold.protocol.client import PATIENCE, RETRY_INTERVAL, Client, no_daemon, raise_if_refused
from spoold.protocol.slots import Borrow, SlotNews, SlotUpdate

_LONGEST_NAME, _LONGEST_COMMAND = 255, 1000  # characters that the history keeps


class SlotClient:
    def __init__(
        self,
        loop: Loop,
        paths: Paths,
        queue: str,
        granted: Callable[[int, dict[str, str]], None],
        lost: Callable[[Refusal], None],
    ) -> None:
        """`granted` gets a key and further variables. `lost` is called at most once."""
        self.slots = 0
        self._loop = loop
        self._paths = paths
        self._queue = queue
        self._granted = granted
        self._lost = lost
        self._handle: str | None = None
        self._channel: Channel | None = None
        self._given_up = False
        self._asks: dict[int, tuple[int, str, str, int, int]] = {}  # not granted yet
        self._returns: dict[int, tuple[int, str, int | None, int | None]] = {}  # not recorded yet
        self._unsent = SlotUpdate([], [])
        self._connect(patience=None)

    def ask(self, key: int, name: str, command: str, *, weight: int = 1, priority: int = 0) -> None:
        """`name` reaches the journal; `command` stays private."""
        shown = command[:_LONGEST_COMMAND].replace("\0", " ")
        ask = key, name[:_LONGEST_NAME].replace("\0", " ") or "command", shown, weight, priority
        self._asks[key] = ask
        self._unsent.asks.append(ask)

    def withdraw(self, key: int) -> None:
        """It was asked for or granted, and will not be started."""
        self._asks.pop(key, None)
        self._return(key, "postponed", None, None)

    def give_back(
        self,
        key: int,
        *,
        exit_code: int | None = None,
        signal: int | None = None,
        timed_out: bool = False,
    ) -> None:
        self._return(key, "timeout" if timed_out else "exit", exit_code, signal)

    def flush(self) -> None:
        """Send what the other methods have gathered. Call it before each turn of the loop."""
        if self._channel and (self._unsent.asks or self._unsent.returns):
            self._channel.send(*messages.encode(self._unsent))
            self._unsent = SlotUpdate([], [])

    def close(self) -> None:
        """Wait until the daemon has every result, or has stayed away."""
        for key in list(self._asks):
            self.withdraw(key)
        give_up = time.monotonic() + PATIENCE
        while self._returns and (self._channel or not self._given_up):
            self.flush()
            if (left := give_up - time.monotonic()) <= 0:
                break
            self._loop.turn(left)
        if self._channel:
            self._channel.close()

    def _return(self, key: int, ending: str, exit_code: int | None, signal: int | None) -> None:
        self._returns[key] = key, ending, exit_code, signal
        self._unsent.returns.append(self._returns[key])

    def _connect(self, patience: float | None) -> None:
        client = Client(self._paths)
        client.connect(patience)
        answer = client.ask(Borrow(self._queue, self._handle, os.environ.get(TOKEN_VARIABLE)))
        # Any descriptor in `client.descriptors` is the handle. It stays open as long as we live.
        self._handle, self.slots = answer
        self._channel = Channel(self._loop, client.detach(), self._hear, self._disconnected)
        self._unsent = SlotUpdate(list(self._asks.values()), list(self._returns.values()))
        self.flush()

    def _disconnected(self) -> None:
        self._channel = None
        self._reconnect(time.monotonic() + PATIENCE)

    def _reconnect(self, give_up: float) -> None:
        try:
            self._connect(patience=0)
        except NoDaemon:
            if time.monotonic() > give_up:
                self._give_up(no_daemon(self._paths))
            self._loop.call_later(RETRY_INTERVAL, lambda: self._reconnect(give_up))
        except Refusal as refusal:
            self._give_up(refusal)

    def _give_up(self, refusal: Refusal) -> None:
        if not self._given_up:
            self._given_up = True
            self._lost(refusal)

    def _hear(self, news: Head, _: bytes) -> None:
        try:
            raise_if_refused(news)
        except Refusal as refusal:
            self._give_up(refusal)
            return
        granted, recorded = messages.decode(SlotNews, news)
        for key in recorded:
            self._returns.pop(key, None)
        for key, token in granted:
            if self._asks.pop(key, None):
                variables = {"SPOOLD_QUEUE": self._queue, TOKEN_VARIABLE: token}
                self._granted(key, {**self._paths.environment, **variables})
