"""Taking a group of settled files. After a crash between any two steps each is accepted once.

1. Open each, and take a lease.
2. Under the claim lock, rename them into a new claim folder.
3. See that no writer came, and that the claimed name is the open file.
4. Sync both directories, or a power cut would bring a file back to run again.
5. Commit the bytes, the row and the claim. This is acceptance.
6. Check as in step 3, and unlink: a later writer would write into nothing, and exit 0.
"""

import os
import time
from collections.abc import Callable, Collection, Generator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import NamedTuple

from filelock import lock_descriptor, unlock_descriptor

from spoold import journal
from spoold.config.file import Queue
from spoold.errors import BadState, Refusal
from spoold.intake import proposals
from spoold.intake.claim import Busy, Folder, Held, stamp
from spoold.intake.settling import Settling, Sighting, signature
from spoold.model.names import is_batch
from spoold.model.task import Spec, Task
from spoold.store import claims
from spoold.store.database import Unavailable
from spoold.store.history import History
from spoold.store.ledger import Ledger, Proposal

_WHILE_BUSY = 0.5  # between looks at a file that is open for writing; its close is a hint too
_WHILE_LOCKED = 0.005
_REWRITTEN = "its name was written more than once before it settled"


class Office(NamedTuple):
    """What all spools take their files to."""

    ledger: Ledger
    check: proposals.Check
    # The drops, still to be taken, that these patterns name for this user.
    pending: Callable[[Collection[str], int], list[Sighting]]


class Site(NamedTuple):
    """One spool directory, while it is open."""

    queue: Queue
    fd: int
    leases_work: bool
    prefix: str  # of this daemon's claim folders
    settling: Settling
    folders: dict[str, Folder]


@dataclass
class _Drop:
    sighting: Sighting
    held: Held
    proposal: Proposal
    objection: str | None = None


def take(group: list[Sighting], site: Site, office: Office) -> Generator[None, None, None]:
    """Each sighting ends up forgotten or waiting again, unless this raises."""
    with ExitStack() as stack:
        folder = site.folders.get(group[0].folder)
        if group[0].folder and not folder:  # someone has emptied it
            for sighting in group:
                site.settling.forget(sighting)
            return
        held = _hold(group, folder.fd if folder else site.fd, site, stack)
        if not held or not (folder := folder or _claim(held, site)):
            return
        folder.busy = True
        stack.callback(setattr, folder, "busy", False)
        intact = {each: file for each, file in held.items() if file.is_intact(folder.fd)}
        site.settling.wait([each for each in held if each not in intact], site.queue.settle)
        os.fsync(folder.fd)
        os.fsync(site.fd)
        drops = []
        for sighting, file in intact.items():
            drops.append((yield from _examine(sighting, file, site.queue, office)))
        _accept(drops, folder, site, office)


def _hold(
    group: list[Sighting], directory: int, site: Site, stack: ExitStack
) -> dict[Sighting, Held]:
    held = {}
    for sighting in group:
        try:
            file = Held(directory, sighting.name, site.leases_work)
        except FileNotFoundError:
            site.settling.forget(sighting)
            continue
        except Busy:
            site.settling.wait([sighting], max(site.queue.settle, _WHILE_BUSY))
            continue
        stack.callback(file.close)
        if file.fd is not None and not file.status.st_size and not sighting.folder:
            site.settling.forget(sighting)
        elif signature(file.status) == sighting.signature:
            held[sighting] = file
        else:
            changed = site.settling.see(sighting.folder, sighting.name, file.status)
            site.settling.wait([changed], site.queue.settle)
    return held


def _claim(held: dict[Sighting, Held], site: Site) -> Folder | None:
    # The directory is its own lock: a lock file in it could be swapped for a link.
    if not lock_descriptor(site.fd, blocking=False):
        site.settling.wait(list(held), _WHILE_LOCKED)
        return None
    try:
        folder = Folder(site.fd, site.prefix + os.urandom(6).hex(), create=True)
        site.folders[folder.name] = folder
        for sighting in list(held):
            try:
                os.rename(sighting.name, sighting.name, src_dir_fd=site.fd, dst_dir_fd=folder.fd)
                sighting.folder = folder.name
            except OSError as error:
                del held[sighting]
                _unclaimable(sighting, error, site)
    finally:
        unlock_descriptor(site.fd)
    return folder


def _unclaimable(sighting: Sighting, error: OSError, site: Site) -> None:
    """One immutable file or mount point must not hold up the rest."""
    if isinstance(error, FileNotFoundError):  # another daemon has it
        site.settling.forget(sighting)
    else:
        journal.warning(f"{site.queue.spool}/{sighting.name} cannot be taken: {error.strerror}")
        site.settling.wait([sighting], 10)


def _examine(
    sighting: Sighting, file: Held, queue: Queue, office: Office
) -> Generator[None, None, _Drop]:
    name = sighting.name
    task = Task(
        id=0,
        kind="batch" if is_batch(name) else "script",
        name=name,
        queue=queue.name,
        uid=queue.uid,
        submitter=proposals.dropper(file, queue),
        accepted_at=time.time(),
        note=_REWRITTEN if sighting.writes > 1 else None,
    )
    try:
        bare = Proposal(task, Spec({}, name), proposals.contents(file, queue))
        return _Drop(sighting, file, (yield from proposals.examine(bare, queue, office.check)))
    except Refusal as refusal:
        rejected = Proposal(task._replace(kind="script"), Spec({}, name))
        return _Drop(sighting, file, rejected, str(refusal))


def _accept(drops: list[_Drop], folder: Folder, site: Site, office: Office) -> None:
    db = office.ledger.db
    taken: dict[Sighting, tuple[_Drop, Task]] = {}
    with db.transaction():
        for drop in drops:
            if task := _enter(drop, taken, f"{site.queue.spool}/{folder.aside}", site, office):
                read_as = None if drop.objection else stamp(drop.held.status)
                claims.add(db, folder.name, drop.held.name, read_as)
                taken[drop.sighting] = drop, task
    if all(drop.objection or drop.held.is_intact(folder.fd) for drop, _ in taken.values()):
        _let_go([drop for drop, _ in taken.values()], folder, site)
    else:
        _withdraw(list(taken.values()), folder, site, office.ledger)


def _let_go(drops: list[_Drop], folder: Folder, site: Site) -> None:
    for drop in drops:
        site.settling.forget(drop.sighting)
        with suppress(OSError):  # tidying the folder tries again, and reports it
            (folder.move_aside if drop.objection else folder.unlink)(drop.held.name)


def _withdraw(taken: list[tuple[_Drop, Task]], folder: Folder, site: Site, ledger: Ledger) -> None:
    """Nothing has started yet. The whole group goes back, because one may depend on another."""
    try:
        with ledger.db.transaction():
            for drop, task in taken:
                ledger.withdraw(task)
                claims.remove(ledger.db, folder.name, drop.held.name)
    except Unavailable:  # then they stand, and tidying moves aside what the writer wrote
        for drop, _ in taken:
            site.settling.forget(drop.sighting)
        raise
    for _, task in taken:
        journal.info(f"{task.label} is withdrawn, and settles again: a writer came back")
    site.settling.wait([drop.sighting for drop, _ in taken], site.queue.settle)


def _enter(
    drop: _Drop, taken: Collection[Sighting], aside: str, site: Site, office: Office
) -> Task | None:
    """None if it must wait for another drop."""
    ledger, proposal, sighting = office.ledger, drop.proposal, drop.sighting
    if not drop.objection:
        try:
            if _follows_another(drop, taken, site, office):
                return None
            needs = proposals.needs(proposal, History(ledger.db, site.queue.uid))
        except (Unavailable, BadState):
            raise
        except Refusal as refusal:
            drop.objection = str(refusal)
        else:
            task = ledger.accept(proposal, needs)
            if sighting.is_cancelled and not (task := ledger.task(task.id)).ended_at:
                ledger.cancel(task, task.accepted_at)
            return task
    return ledger.reject(proposal, f"{drop.objection} It is kept at {aside}/{sighting.name}")


def _follows_another(drop: _Drop, taken: Collection[Sighting], site: Site, office: Office) -> bool:
    """`cp *.sh` may bring a script before the one that its `after` names."""
    for other in office.pending(drop.proposal.spec.options.get("after", ()), site.queue.uid):
        if other.name != drop.sighting.name and other not in taken:
            if not site.settling.follow(drop.sighting, other):
                raise Refusal(f'it and "{other.name}" are each to run after the other.')
            return True
    return False
