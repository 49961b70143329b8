"""What the daemon knows of one fan-out: its requests for slots, and the commands that hold some."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from spoold.model.task import Proposal, Spec, Task
from spoold.process import tree
from spoold.protocol.slots import SlotNews, token_of
from spoold.system.channel import Channel

PREFIX = "borrower-"  # of its lock file's name, which goes on with its uid, its pid and a nonce


@dataclass(eq=False)
class Holder:
    """A command that holds a slot, or runs in another's."""

    token: str
    began: float | None = None  # on the monotonic clock; unknown if an earlier daemon granted it
    pid: int = 0  # 0 until its fan-out has sent it
    asker: int = 0
    guests: Sequence[int] = ()  # the pids of other processes that it waits for, as through a pipe
    is_stalled: bool = False  # on its input or output
    is_guest: bool = False  # it runs in another attempt's slot
    is_cancelled: bool = False


@dataclass(eq=False)
class Borrower:
    """One fan-out. Each of its commands goes by a key."""

    handle: str  # the name of its lock file
    pid: int = 0
    uid: int = 0
    queue: str = ""
    within: str | None = None  # the token of the attempt that it is nested in
    link: Channel | None = None  # None until it has connected to this daemon
    asks: dict[int, "Ask"] = field(default_factory=dict)
    reuses: dict[int, "Ask"] = field(default_factory=dict)  # begun, and not yet recorded
    held: dict[int, Holder] = field(default_factory=dict)
    newest: int = 0  # the highest key that has been recorded
    news: SlotNews = field(default_factory=lambda: SlotNews([], [], []))  # yet to be sent
    awaits_news: bool = False
    reuse_until: float = 0
    is_suspended: bool = False
    is_watched: bool = False
    last_asker: tuple[int, set[int]] = (0, set())  # with its lineage, which is slow to read

    def holder(self, key: int) -> Holder | None:
        """Return a command that has begun, whether or not it has been recorded."""
        return self.reuses[key].holder if key in self.reuses else self.held.get(key)

    def token(self, key: int) -> str:
        return token_of(self.handle, key)

    def lineage_of(self, asker: int) -> set[int]:
        """Return the pids of the process that waits for a command to start, and its ancestors."""
        if (pid := asker or self.pid) != self.last_asker[0]:
            self.last_asker = pid, lineage(pid)
        return self.last_asker[1]


@dataclass(eq=False)
class Ask:
    """A request for a slot. It becomes a task only when it is granted."""

    borrower: Borrower
    key: int
    name: str
    command: str
    wanted: int = 1  # slots
    priority: int = 0
    asker: int = 0
    id: int = 0  # the last task's at the time, which gives it its place in the queue
    weight: int = 1  # 0 while it can run in another attempt's slot
    hosts: list[str] = field(default_factory=list)  # tokens of the attempts that it holds up
    follows: str = ""  # for a reused slot: the token of the attempt that had it

    @property
    def submitter(self) -> int:
        return self.borrower.uid

    @property
    def handle(self) -> str:
        return self.borrower.handle

    @property
    def token(self) -> str:
        return self.borrower.token(self.key)

    @cached_property
    def holder(self) -> Holder:
        """Return what the request turns into when its command begins."""
        return Holder(self.token, time.monotonic(), asker=self.asker)

    def proposal(self, now: float) -> Proposal:
        borrower, uid = self.borrower, self.submitter
        note = f"run by process {borrower.pid}"
        task = Task(0, "borrowed", self.name, borrower.queue, uid, uid, now)
        return Proposal(task._replace(weight=self.weight, note=note), Spec({}, argv=[self.command]))


def lineage(pid: int) -> set[int]:
    """Return the pids of a process and its ancestors."""
    return {process.pid for process in tree.lineage(pid)}
