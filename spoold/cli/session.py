"""The connection of a command that only reads: to the daemon, or to the state on disk."""

from typing import TYPE_CHECKING

from spoold.cli.telling import tell
from spoold.config.paths import Paths
from spoold.errors import BadState, NoDaemon, Refusal
from spoold.protocol.messages import Reply, Request
from spoold.protocol.remote import Remote

if TYPE_CHECKING:
    from spoold.daemon.api.offline import Offline


class Session(Remote):
    """A Remote that reads the state itself while no daemon runs."""

    def __init__(self, paths: Paths) -> None:
        super().__init__(paths)
        self._offline: Offline | None = None
        try:
            self.transport.connect(patience=0)
        except NoDaemon:
            self._offline = _offline(paths)

    @property
    def is_live(self) -> bool:
        return not self._offline

    def warn_if_stale(self) -> None:
        if self._offline and self._offline.may_be_stale():
            tell("the daemon is not running, so a task that shows as running may have ended.")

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
