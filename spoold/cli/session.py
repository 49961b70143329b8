"""A command's connection to the daemon or, for one that only reads, to the state on disk."""

import sys
from typing import TYPE_CHECKING

from spoold.config.paths import Paths
from spoold.errors import BadState, NoDaemon, Refusal
from spoold.protocol.messages import Reply, Request
from spoold.protocol.remote import Remote

if TYPE_CHECKING:
    from spoold.daemon.api.offline import Offline


class Session(Remote):
    def __init__(self, paths: Paths, *, needs_daemon: bool = False) -> None:
        super().__init__(paths)
        self._offline: Offline | None = None
        if needs_daemon:
            self.transport.connect()
            return
        try:
            self.transport.connect(patience=0)
        except NoDaemon:
            self._offline = _offline(paths)

    @property
    def is_live(self) -> bool:
        return not self._offline

    def warn_if_stale(self) -> None:
        if self._offline and self._offline.may_be_stale():
            note = "the daemon is not running, so a task that shows as running may have ended."
            print(f"spoold: {note}", file=sys.stderr)

    def read(self, request: Request[Reply]) -> Reply:
        return self._offline.answer(request) if self._offline else super().read(request)


def _offline(paths: Paths) -> "Offline":
    from spoold.daemon.api.offline import Offline

    try:
        return Offline(paths)
    except BadState:
        raise
    except Refusal as refusal:  # the state is private or old, which would not matter with a daemon
        raise NoDaemon(str(refusal)) from None
