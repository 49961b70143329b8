"""Borrowing a queue's slots for commands that the caller starts itself.

The daemon lends against a lock file that it hands over, and whose lock the kernel frees when the
borrower dies. So the slots stay counted while the daemon is away, and never leak.
"""

import os
import time
from collections import deque
from collections.abc import Callable, Collection
from functools import partial

from spoold.config.paths import Paths
from spoold.errors import NoAnswer, NoDaemon, Refusal, TimedOut
from spoold.model.variables import TOKEN_VARIABLE
from spoold.protocol import messages, slots
from spoold.protocol.slots import REUSE_PERIOD, Borrow, SlotNews, SlotUpdate, token_of
from spoold.protocol.transport import (
    PATIENCE,
    RETRY_INTERVAL,
    Transport,
    no_daemon,
    raise_if_refused,
)
from spoold.system.channel import Channel, Head
from spoold.system.loop import Loop, Timer

_LONGEST_NAME, _LONGEST_COMMAND = 255, 1000  # characters that the history keeps
_BATCH_DELAY = REUSE_PERIOD / 4  # how long updates are held back while slots may be reused


class SlotClient:
    """A fan-out's connection to the daemon. It outlives a restart of the daemon.

    It holds each request and each result until the daemon has recorded it. For a short time after
    the daemon has allowed it, the slot of a command that has ended is a *spare*, which the next
    command takes without asking. A pool calls it, on the loop.
    """

    def __init__(
        self,
        loop: Loop,
        paths: Paths,
        queue: str,
        granted: Callable[[int, str], None],
        cancelled: Callable[[int], None],
        lost: Callable[[Refusal], None],
    ) -> None:
        """`granted` gets a key and its command's token. `lost` is called at most once."""
        self.slots = 0
        self._loop = loop
        self._paths = paths
        self._queue = queue
        self._granted = granted
        self._cancelled = cancelled
        self._lost = lost
        self._handle = ""
        self._channel: Channel | None = None
        self._given_up = False
        # By key, all that must be sent again to a new daemon.
        self._asks: dict[int, slots.Wanted] = {}
        self._reuses: dict[int, slots.Reused] = {}
        self._running: dict[int, slots.Running] = {}
        self._returns: dict[int, slots.Returned] = {}
        self._unsent = SlotUpdate([], [], [], [])
        self._grants: dict[int, bool] = {}  # received in this turn of the loop, and not yet used
        self._reusable: set[int] = set()  # the keys that hold one whole slot of their own
        self._spares: deque[slots.Returned] = deque()  # of those, the ended ones that we keep back
        self._reuse_until = 0.0
        self._batch_timer: Timer | None = None
        self._connect(patience=None)

    def ask(
        self, key: int, name: str, command: str, weight: int, priority: int, asker: int
    ) -> None:
        """Ask for a slot. `name` reaches the journal, and `command` stays private."""
        name = name[:_LONGEST_NAME].replace("\0", " ") or "command"
        command = command[:_LONGEST_COMMAND].replace("\0", " ")
        now = time.monotonic()
        if self._spares and weight == 1 and now < self._reuse_until:
            spare = self._spares.popleft()
            former_key, *_ = spare
            self._unsent.returns.append(spare)
            self._reuses[key] = key, name, command, former_key, now
            self._unsent.reuses.append(self._reuses[key])
            self._reusable.add(key)
            self._granted(key, token_of(self._handle, key))
        else:
            self._asks[key] = key, name, command, weight, priority, asker
            self._unsent.asks.append(self._asks[key])

    def note(self, key: int, pid: int, asker: int, guests: Collection[int], stalled: bool) -> None:
        """Say which process holds a slot, and which others may run a command in it."""
        running = key, pid, asker, sorted(guests), stalled
        if running != self._running.get(key):
            self._running[key] = running
            self._unsent.running.append(running)

    def give_back(self, key: int, ending: str, exit_code: int | None, signal: int | None) -> None:
        """Return a slot, or withdraw the request for it with the ending "postponed"."""
        self._asks.pop(key, None)
        self._running.pop(key, None)
        self._returns[key] = key, ending, exit_code, signal, time.monotonic()
        if key in self._reusable:
            self._reusable.remove(key)
            self._spares.append(self._returns[key])
        else:
            self._unsent.returns.append(self._returns[key])

    def flush(self) -> None:
        """Send what the other methods have gathered. Call it before each turn of the loop."""
        unsent = self._unsent
        is_busy = (self._spares or unsent.reuses) and time.monotonic() < self._reuse_until
        if unsent.asks or not is_busy:
            self._send()
        if (self._spares or self._unsent.reuses) and self._channel and not self._batch_timer:
            self._batch_timer = self._loop.call_later(_BATCH_DELAY, self._send_batch)

    def close(self) -> None:
        """Wait until the daemon has every result, or has stayed away."""
        for key in list(self._asks):
            self.give_back(key, "postponed", None, None)
        give_up = time.monotonic() + PATIENCE
        while self._returns and (self._channel or not self._given_up):
            self._reuse_until = 0
            self._send()
            if (left := give_up - time.monotonic()) <= 0:
                break
            self._loop.turn(left)
        if self._channel:
            self._channel.close()

    def _send_batch(self) -> None:
        self._batch_timer = None
        self._send()

    def _send(self) -> None:
        now, unsent = time.monotonic(), self._unsent
        while self._spares:
            *_, ended_at = self._spares[0]
            if now < self._reuse_until and now - ended_at <= _BATCH_DELAY:
                break
            unsent.returns.append(self._spares.popleft())
        if self._channel and (unsent.asks or unsent.reuses or unsent.running or unsent.returns):
            unsent.running = [each for each in unsent.running if each[0] in self._running]
            self._channel.send(*messages.encode(unsent))
            self._unsent = SlotUpdate([], [], [], [])

    def _connect(self, patience: float | None) -> None:
        transport = Transport(self._paths, deadline=time.monotonic() + 2 * PATIENCE)
        transport.connect(patience)
        request = Borrow(self._queue, self._handle or None, os.environ.get(TOKEN_VARIABLE))
        try:
            self._handle, self.slots = transport.insist(request)
        except TimedOut:
            raise no_daemon(self._paths) from None
        self._channel = Channel(self._loop, transport.detach(), self._receive, self._disconnected)
        self._spares.clear()
        self._unsent = SlotUpdate(
            [*self._asks.values()],
            [*self._reuses.values()],
            [*self._running.values()],
            [*self._returns.values()],
        )

    def _disconnected(self) -> None:
        self._channel, self._reuse_until = None, 0
        self._use_grants()
        self._reconnect(time.monotonic() + PATIENCE)

    def _reconnect(self, give_up: float) -> None:
        try:
            self._connect(patience=0)
        except (NoDaemon, NoAnswer):
            if time.monotonic() > give_up:
                self._give_up(no_daemon(self._paths))
            self._loop.call_later(RETRY_INTERVAL, partial(self._reconnect, give_up))
        except Refusal as refusal:
            self._give_up(refusal)

    def _give_up(self, refusal: Refusal) -> None:
        if not self._given_up:
            self._given_up = True
            self._lost(refusal)

    def _receive(self, head: Head, _: bytes) -> None:
        try:
            raise_if_refused(head)
        except Refusal as refusal:
            self._give_up(refusal)
            return
        news = messages.decode(SlotNews, head)
        self._reuse_until = min(news.reuse_until, time.monotonic() + REUSE_PERIOD)
        if news.granted:  # a later message may take them back, if we have been suspended
            self._grants.update(news.granted)
            self._loop.call_later(0, self._use_grants)
        for key in news.cancelled:
            self._use_grants()
            self._reusable.discard(key)
            self._cancelled(key)
        for key in news.recorded:
            self._reusable.discard(key)
            self._reuses.pop(key, None)
            self._returns.pop(key, None)
            if self._grants.pop(key, None) is not None and key in self._asks:
                self._unsent.asks.append(self._asks[key])

    def _use_grants(self) -> None:
        grants, self._grants = self._grants, {}
        for key, is_own in grants.items():
            if ask := self._asks.pop(key, None):
                _, _, _, weight, _, _ = ask
                if is_own and weight == 1:
                    self._reusable.add(key)
                self._granted(key, token_of(self._handle, key))
