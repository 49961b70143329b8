"""What a source of tasks needs of the scheduler, which it may not import."""

from collections.abc import Callable, Sequence
from typing import Protocol

from spoold.model.task import Event, Proposal, Task
from spoold.store.database import Database


class Acceptor(Protocol):
    """See scheduler/core.py. A method that changes a task belongs inside a transaction."""

    db: Database

    def accept(
        self, proposal: Proposal, needs: Sequence[int] = (), skip: str | None = None
    ) -> Task: ...
    def reject(self, proposal: Proposal, reason: str) -> Task: ...
    def withdraw(self, task: Task) -> None: ...
    def cancel(self, task: Task) -> None: ...
    def task(self, task_id: int) -> Task: ...
    def observe(self, observer: Callable[[Event], None]) -> None: ...
