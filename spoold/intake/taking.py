"""Taking a group of settled files. After a crash between any two steps each is accepted once.

1. Open each, and take a lease.
2. Under the claim lock, rename them into a claim folder.
3. See that no writer came, and that the claimed name is the open file.
4. Sync the directories, or a power cut would bring a file back to run again.
5. Commit the task and the claim. This is acceptance.
6. Check as in step 3, and let go: a later writer would write into nothing, and exit 0.

If step 6 finds a writer, the task is withdrawn. But where the spool's worker has a thread, the task
may start during that step. So there the check is also made just before the commit, the task stands,
and tidying sets aside what a later writer wrote.

scripts.py and hot_folder/taking.py fill in what differs between the two kinds of drop.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass

from filelock import lock_descriptor, unlock_descriptor

from spoold.errors import BadState, Refusal
from spoold.intake import proposals
from spoold.intake.context import SpoolDir
from spoold.intake.held import Busy, Held
from spoold.intake.settling import PendingFile, signature
from spoold.model.names import is_id
from spoold.model.task import Kind, Proposal, Spec, Task
from spoold.reporting import journal
from spoold.store.database import Unavailable
from spoold.store.history import History
from spoold.system.io_thread import blocking
from spoold.system.loop import Coroutine, Steps

_WHILE_BUSY = 0.5  # between looks at a file that is open for writing; its close is an event too
_WHILE_LOCKED = 0.005
_WHILE_UNCLAIMABLE = 10.0

_lock, _unlock = blocking(lock_descriptor), blocking(unlock_descriptor)


@dataclass(eq=False, slots=True)
class Drop:
    """A file on its way through the steps."""

    file: PendingFile
    held: Held
    proposal: Proposal
    objection: str | None = None  # why it is to be rejected

    def is_as_accepted(self) -> bool:
        return bool(self.objection) or self.held.is_intact()


class Taker(ABC):
    """Takes one spool's files.

    `Spool` gives it one group at a time, all from one folder, and calls `tidy` after each. What it
    needs after a crash is on disk or in the database.
    """

    group_bytes = float("inf")  # after this many, a group gets no more files

    def __init__(self, spool: SpoolDir) -> None:
        self.spool = spool
        self.db = spool.context.acceptor.db
        self.unwanted: list[str] = []  # paths that turned out to be no drops after all
        self.needs_tidying = False  # again, since it has failed
        self._acceptor = spool.context.acceptor
        self._settling = spool.settling

    @abstractmethod
    def hold(self, file: PendingFile, stack: ExitStack) -> Held | None:
        """Open a file, or return None if it is no drop any more. `stack` lasts for the group."""

    @abstractmethod
    def claim(self, held: dict[PendingFile, Held], stack: ExitStack) -> None:
        """Rename the files into a claim folder, each by `move_into`."""

    @abstractmethod
    def sync(self, held: dict[PendingFile, Held]) -> Coroutine:
        """Make the claim durable."""

    @abstractmethod
    def examine(self, file: PendingFile, held: Held) -> Steps[Drop]:
        """Make a proposal of a claimed file."""

    @abstractmethod
    def where_kept(self, drop: Drop) -> str:
        """Return the sentence that tells where a rejected file can be found."""

    @abstractmethod
    def record(self, drop: Drop, task: Task | None) -> None:
        """Store that a claimed file is this task's, or that it is nobody's again."""

    @abstractmethod
    def let_go(self, drop: Drop) -> None:
        """Do what is left to do for a file that has been accepted or rejected."""

    @abstractmethod
    def tidy(self) -> None:
        """Finish what a crash, a failure or the last group has left undone."""

    def adopt(self, folder: str) -> None:
        """Take over a claim folder that was found in the spool."""
        return

    def interrupt(self, file: PendingFile, held: Held) -> None:
        """Note that a writer is about to change a claimed file."""
        return

    def close(self) -> None:
        return

    def take(self, group: list[PendingFile]) -> Coroutine:
        """Take these files. Each ends up forgotten or waiting again, unless this raises."""
        with ExitStack() as stack:
            held = {file: each for file in group if (each := self._hold_settled(file, stack))}
            if held and not group[0].folder:
                self._claim_alone(held, stack)
            self._keep_intact(held)
            if held:
                yield from self.sync(held)
                drops = []
                for file, each in held.items():
                    drops.append((yield from self.examine(file, each)))
                if self.spool.worker.is_threaded:
                    self._keep_intact(held)
                self._accept([drop for drop in drops if drop.file in held])

    def move_into(
        self, held: dict[PendingFile, Held], file: PendingFile, folder: str, fd: int, path: str
    ) -> bool:
        """Claim one file. If it cannot be, as an immutable one, that holds up no other."""
        try:
            held[file].move(fd, path)
        except FileNotFoundError:  # another daemon has it
            self._settling.forget(file)
        except OSError as error:
            self.spool.report(OSError(error.errno, error.strerror, file.name))
            self._settling.wait([file], _WHILE_UNCLAIMABLE)
        else:
            self._settling.move(file, folder, path)
            return True
        del held[file]
        return False

    def new_task(self, file: PendingFile, kind: Kind, submitter: int) -> Task:
        queue = self.spool.queue
        return Task(0, kind, file.name, queue.name, queue.uid, submitter, time.time())

    def _hold_settled(self, file: PendingFile, stack: ExitStack) -> Held | None:
        try:
            held = self.hold(file, stack)
        except (FileNotFoundError, NotADirectoryError):
            self._settling.forget(file)
            return None
        except Busy:
            self.spool.settle([file], at_least=_WHILE_BUSY)
            return None
        if not held:
            self._settling.forget(file)
            self.unwanted.append(file.path)
        elif signature(held.status) != file.signature:
            self.spool.settle([self._settling.see(file.folder, file.path, held.status)])
            return None
        return held

    def _claim_alone(self, held: dict[PendingFile, Held], stack: ExitStack) -> None:
        # The directory is its own lock: a lock file in it could be swapped for a link.
        if not _lock(self.spool.fd, blocking=False):
            self._settling.wait(list(held), _WHILE_LOCKED)
            held.clear()
            return
        try:
            self.claim(held, stack)
        finally:
            _unlock(self.spool.fd)

    def _keep_intact(self, held: dict[PendingFile, Held]) -> None:
        """Have each file that a writer has come back to settle again, and leave it out."""
        for file in [file for file, each in held.items() if not each.is_intact()]:
            self.interrupt(file, held[file])
            held.pop(file).close()
            self.spool.settle([file])

    def _accept(self, drops: list[Drop]) -> None:
        taken: dict[PendingFile, tuple[Drop, Task]] = {}
        with self.db.transaction():
            for drop in drops:
                if task := self._enter(drop, taken):
                    self.record(drop, task)
                    taken[drop.file] = drop, task
        is_final = self.spool.worker.is_threaded  # then a task may start during any call on a file
        if not is_final and not all(drop.is_as_accepted() for drop, _ in taken.values()):
            self._withdraw(list(taken.values()))
            return
        for file in taken:
            self._settling.forget(file)
        for drop, _ in taken.values():
            if not is_final or drop.is_as_accepted():
                self.let_go(drop)

    def _withdraw(self, taken: list[tuple[Drop, Task]]) -> None:
        """Undo a whole group, in which one may depend on another. Nothing has started yet."""
        try:
            with self.db.transaction():
                for drop, task in taken:
                    self._acceptor.withdraw(task)
                    self.record(drop, None)
        except Unavailable:  # then they stand, and tidying moves aside what the writer wrote
            for drop, _ in taken:
                self._settling.forget(drop.file)
            raise
        for drop, task in taken:
            journal.info(f"{task.label} is withdrawn, and settles again: a writer came back", task)
            if not drop.held.is_intact():
                self.interrupt(drop.file, drop.held)
        self.spool.settle([drop.file for drop, _ in taken])

    def _enter(self, drop: Drop, taken: Collection[PendingFile]) -> Task | None:
        """Accept or reject a drop. Return None if it must wait for another."""
        acceptor, proposal = self._acceptor, drop.proposal
        needs: list[int] = []
        if not drop.objection and "after" in proposal.spec.options:
            history = History(self.db, self.spool.queue.uid)
            try:
                if self._follows_another(drop, taken) or self._awaits_another(drop, history):
                    return None
                needs = proposals.needs(proposal, history)
            except (Unavailable, BadState):
                raise
            except Refusal as refusal:
                drop.objection = str(refusal)
        if drop.objection:
            reason = f"{drop.objection} {self.where_kept(drop)}".rstrip()
            return acceptor.reject(Proposal(proposal.task, Spec({}, proposal.spec.file)), reason)
        task = acceptor.accept(proposal, needs)
        if drop.file.is_cancelled and not (task := acceptor.task(task.id)).ended_at:
            acceptor.cancel(task)
        return task

    def _follows_another(self, drop: Drop, taken: Collection[PendingFile]) -> bool:
        """Have a drop wait for one that its `after` names, which `cp *.sh` may bring later."""
        patterns = drop.proposal.spec.options["after"]
        for other in self.spool.context.pending(patterns, self.spool.queue.uid):
            if other.name != drop.file.name and other not in taken:
                if not self._settling.follow(drop.file, other):
                    raise Refusal(f'it and "{other.name}" are each to run after the other.')
                return True
        return False

    def _awaits_another(self, drop: Drop, history: History) -> bool:
        """Have a drop wait if its `after` names only earlier work: tonight's may be on its way."""
        arrived = drop.file.arrived / 1e9
        stale = [
            pattern
            for pattern in drop.proposal.spec.options["after"]
            if pattern != drop.file.name and not is_id(pattern)
            if all(t.ended_at and t.accepted_at < arrived for t in history.matching(pattern))
        ]
        arrivals, uid = self.spool.context.arrivals, self.spool.queue.uid
        return bool(stale) and arrivals.postpone(drop.file, self._settling, uid, stale)
