"""What the parts of intake share: among all spools, and within one."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from spoold.config.file import Queue
from spoold.guard import copies
from spoold.guard.link import Guard
from spoold.intake import proposals
from spoold.intake.acceptor import Acceptor
from spoold.intake.arrivals import Arrivals
from spoold.intake.settling import PendingFile, Settling
from spoold.intake.watch import Watcher
from spoold.intake.worker import Worker
from spoold.reporting.health import Health
from spoold.reporting.text import os_error
from spoold.store import claims
from spoold.system import mounts
from spoold.system.loop import Loop

TAKING = "taking files from"  # the beginning of the subject of a trouble

# How long a file must stay unchanged by default. The less that is known of its end, the longer.
_SETTLE, _SETTLE_IN_PLACE, _SETTLE_UNSEEN = 0.2, 5.0, 60.0
_TROUBLE_LASTS = 15.0  # longer than any pause between two tries


class IntakeContext(NamedTuple):
    """What all spools share. `Spools` makes the only one."""

    loop: Loop
    acceptor: Acceptor
    check: proposals.Check
    health: Health
    watcher: Watcher
    guard: Guard
    arrivals: Arrivals
    daemon_id: str  # stands for the host and the state's path, so it outlasts the state
    # Returns the drops, still to be taken, that these patterns name for this user.
    pending: Callable[[Collection[str], int], list[PendingFile]]


class SpoolDir:
    """The part of a `Spool` that its finder, taker and mover see. Nothing here touches a file.

    `fd` is open for as long as they run. A reload may replace `queue`, but only by one with the
    same directory, user and kind of drops.
    """

    def __init__(
        self, queue: Queue, fd: int, device: int, context: IntakeContext, worker: Worker
    ) -> None:
        self.queue = queue
        self.fd = fd
        self.context = context
        self.worker = worker
        self.is_shared = mounts.is_shared(device)
        compares_inodes = self.is_shared and bool(queue.hot_folder)
        self.settling = Settling(context.loop, compares_inodes=compares_inodes)
        # NFS and SMB refuse a lease just as if a writer were there.
        self.leases_work = not mounts.remote_type(device)
        # Daemons may share a spool, so each has claim folders of its own.
        self.state_id = claims.state_id(context.acceptor.db)
        self.state_prefix = f"{copies.PREFIX}{self.state_id}-"
        self.claim_prefix = f"{self.state_prefix}{context.daemon_id}-"

    def settle(self, files: list[PendingFile], at_least: float = 0) -> None:
        """Have files wait for their `settle`. Those with the same one become ripe together."""
        by_time: dict[float, list[PendingFile]] = {}
        for file in files:
            by_time.setdefault(self._settle_time(file), []).append(file)
        for seconds, group in by_time.items():
            self.settling.wait(group, max(seconds, at_least))

    def _settle_time(self, file: PendingFile) -> float:
        if self.queue.settle is not None:
            return self.queue.settle
        folder, size = self.queue.hot_folder, file.signature[1]
        if folder and folder.marker:  # it is pending only once its marker is there
            default = _SETTLE
        elif self.is_shared:
            default = _SETTLE_UNSEEN
        elif not folder or file.is_renamed:
            default = _SETTLE
        else:
            default = _SETTLE_IN_PLACE if size else _SETTLE_UNSEEN
        return max(default, self.queue.inherited_settle)

    def trouble(self, doing: str, message: str, lasting: float | None = None) -> None:
        subject = f"{doing} {self.queue.spool}"
        self.context.health.report(subject, message, lasting, queue=self.queue.name)

    def clear_trouble(self, doing: str) -> None:
        self.context.health.clear(f"{doing} {self.queue.spool}")

    def report(self, error: Exception, doing: str = TAKING) -> None:
        """Make a trouble of an error that leaves files where they are."""
        what = f"{os_error(error)}." if isinstance(error, OSError) else str(error)
        self.trouble(doing, f"{what} The files are kept, and tried again.", _TROUBLE_LASTS)
