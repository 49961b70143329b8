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
from spoold.intake.acceptor import Acceptor
from spoold.intake.claim import Busy, Folder, Held, stamp
from spoold.intake.settling import PendingFile, Settling, signature
from spoold.model.names import is_batch
from spoold.model.task import Proposal, Spec, Task
from spoold.store import claims
from spoold.store.database import Unavailable
from spoold.store.history import History

_WHILE_BUSY = 0.5  # between looks at a file that is open for writing; its close is a hint too
_WHILE_LOCKED = 0.005
_REWRITTEN = "its name was written more than once before it settled"


class IntakeContext(NamedTuple):
    """What all spools take their files to."""

    acceptor: Acceptor
    check: proposals.Check
    # The drops, still to be taken, that these patterns name for this user.
    pending: Callable[[Collection[str], int], list[PendingFile]]


class SpoolDir(NamedTuple):
    """One spool directory, while it is open."""

    queue: Queue
    fd: int
    leases_work: bool
    prefix: str  # of this daemon's claim folders
    settling: Settling
    folders: dict[str, Folder]


@dataclass
class _Drop:
    pending_file: PendingFile
    held: Held
    proposal: Proposal
    objection: str | None = None


def take(
    group: list[PendingFile], spool_dir: SpoolDir, context: IntakeContext
) -> Generator[None, None, None]:
    """Each pending_file ends up forgotten or waiting again, unless this raises."""
    with ExitStack() as stack:
        folder = spool_dir.folders.get(group[0].folder)
        if group[0].folder and not folder:  # someone has emptied it
            for pending_file in group:
                spool_dir.settling.forget(pending_file)
            return
        held = _hold(group, folder.fd if folder else spool_dir.fd, spool_dir, stack)
        if not held or not (folder := folder or _claim(held, spool_dir)):
            return
        folder.busy = True
        stack.callback(setattr, folder, "busy", False)
        intact = {each: file for each, file in held.items() if file.is_intact(folder.fd)}
        spool_dir.settling.wait(
            [each for each in held if each not in intact], spool_dir.queue.settle
        )
        os.fsync(folder.fd)
        os.fsync(spool_dir.fd)
        drops = []
        for pending_file, file in intact.items():
            drops.append((yield from _examine(pending_file, file, spool_dir.queue, context)))
        _accept(drops, folder, spool_dir, context)


def _hold(
    group: list[PendingFile], directory: int, spool_dir: SpoolDir, stack: ExitStack
) -> dict[PendingFile, Held]:
    held = {}
    for pending_file in group:
        try:
            file = Held(directory, pending_file.name, spool_dir.leases_work)
        except FileNotFoundError:
            spool_dir.settling.forget(pending_file)
            continue
        except Busy:
            spool_dir.settling.wait([pending_file], max(spool_dir.queue.settle, _WHILE_BUSY))
            continue
        stack.callback(file.close)
        if file.fd is not None and not file.status.st_size and not pending_file.folder:
            spool_dir.settling.forget(pending_file)
        elif signature(file.status) == pending_file.signature:
            held[pending_file] = file
        else:
            changed = spool_dir.settling.see(pending_file.folder, pending_file.name, file.status)
            spool_dir.settling.wait([changed], spool_dir.queue.settle)
    return held


def _claim(held: dict[PendingFile, Held], spool_dir: SpoolDir) -> Folder | None:
    # The directory is its own lock: a lock file in it could be swapped for a link.
    if not lock_descriptor(spool_dir.fd, blocking=False):
        spool_dir.settling.wait(list(held), _WHILE_LOCKED)
        return None
    try:
        folder = Folder(spool_dir.fd, spool_dir.prefix + os.urandom(6).hex(), create=True)
        spool_dir.folders[folder.name] = folder
        for pending_file in list(held):
            try:
                os.rename(
                    pending_file.name,
                    pending_file.name,
                    src_dir_fd=spool_dir.fd,
                    dst_dir_fd=folder.fd,
                )
                pending_file.folder = folder.name
            except OSError as error:
                del held[pending_file]
                _unclaimable(pending_file, error, spool_dir)
    finally:
        unlock_descriptor(spool_dir.fd)
    return folder


def _unclaimable(pending_file: PendingFile, error: OSError, spool_dir: SpoolDir) -> None:
    """One immutable file or mount point must not hold up the rest."""
    if isinstance(error, FileNotFoundError):  # another daemon has it
        spool_dir.settling.forget(pending_file)
    else:
        journal.warning(
            f"{spool_dir.queue.spool}/{pending_file.name} cannot be taken: {error.strerror}"
        )
        spool_dir.settling.wait([pending_file], 10)


def _examine(
    pending_file: PendingFile, file: Held, queue: Queue, context: IntakeContext
) -> Generator[None, None, _Drop]:
    name = pending_file.name
    task = Task(
        id=0,
        kind="batch" if is_batch(name) else "script",
        name=name,
        queue=queue.name,
        uid=queue.uid,
        submitter=proposals.dropper(file, queue),
        accepted_at=time.time(),
        note=_REWRITTEN if pending_file.writes > 1 else None,
    )
    try:
        bare = Proposal(task, Spec({}, name), proposals.contents(file, queue))
        return _Drop(pending_file, file, (yield from proposals.examine(bare, queue, context.check)))
    except Refusal as refusal:
        rejected = Proposal(task._replace(kind="script"), Spec({}, name))
        return _Drop(pending_file, file, rejected, str(refusal))


def _accept(
    drops: list[_Drop], folder: Folder, spool_dir: SpoolDir, context: IntakeContext
) -> None:
    db = context.acceptor.db
    taken: dict[PendingFile, tuple[_Drop, Task]] = {}
    with db.transaction():
        for drop in drops:
            if task := _enter(
                drop, taken, f"{spool_dir.queue.spool}/{folder.aside}", spool_dir, context
            ):
                read_as = None if drop.objection else stamp(drop.held.status)
                claims.add(db, folder.name, drop.held.name, read_as)
                taken[drop.pending_file] = drop, task
    if all(drop.objection or drop.held.is_intact(folder.fd) for drop, _ in taken.values()):
        _let_go([drop for drop, _ in taken.values()], folder, spool_dir)
    else:
        _withdraw(list(taken.values()), folder, spool_dir, context.acceptor)


def _let_go(drops: list[_Drop], folder: Folder, spool_dir: SpoolDir) -> None:
    for drop in drops:
        spool_dir.settling.forget(drop.pending_file)
        with suppress(OSError):  # tidying the folder tries again, and reports it
            (folder.move_aside if drop.objection else folder.unlink)(drop.held.name)


def _withdraw(
    taken: list[tuple[_Drop, Task]], folder: Folder, spool_dir: SpoolDir, acceptor: Acceptor
) -> None:
    """Nothing has started yet. The whole group goes back, because one may depend on another."""
    try:
        with acceptor.db.transaction():
            for drop, task in taken:
                acceptor.withdraw(task)
                claims.remove(acceptor.db, folder.name, drop.held.name)
    except Unavailable:  # then they stand, and tidying moves aside what the writer wrote
        for drop, _ in taken:
            spool_dir.settling.forget(drop.pending_file)
        raise
    for _, task in taken:
        journal.info(f"{task.label} is withdrawn, and settles again: a writer came back")
    spool_dir.settling.wait([drop.pending_file for drop, _ in taken], spool_dir.queue.settle)


def _enter(
    drop: _Drop,
    taken: Collection[PendingFile],
    aside: str,
    spool_dir: SpoolDir,
    context: IntakeContext,
) -> Task | None:
    """None if it must wait for another drop."""
    acceptor, proposal, pending_file = context.acceptor, drop.proposal, drop.pending_file
    if not drop.objection:
        try:
            if _follows_another(drop, taken, spool_dir, context):
                return None
            needs = proposals.needs(proposal, History(acceptor.db, spool_dir.queue.uid))
        except (Unavailable, BadState):
            raise
        except Refusal as refusal:
            drop.objection = str(refusal)
        else:
            task = acceptor.accept(proposal, needs)
            if pending_file.is_cancelled and not (task := acceptor.task(task.id)).ended_at:
                acceptor.cancel(task)
            return task
    return acceptor.reject(proposal, f"{drop.objection} It is kept at {aside}/{pending_file.name}")


def _follows_another(
    drop: _Drop, taken: Collection[PendingFile], spool_dir: SpoolDir, context: IntakeContext
) -> bool:
    """`cp *.sh` may bring a script before the one that its `after` names."""
    for other in context.pending(drop.proposal.spec.options.get("after", ()), spool_dir.queue.uid):
        if other.name != drop.pending_file.name and other not in taken:
            if not spool_dir.settling.follow(drop.pending_file, other):
                raise Refusal(f'it and "{other.name}" are each to run after the other.')
            return True
    return False
