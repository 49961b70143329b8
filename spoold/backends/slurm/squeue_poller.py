"""Which of our jobs Slurm has, by one squeue call for all of them."""

import re
import time
from collections.abc import Callable
from typing import NamedTuple

from spoold.backends.slurm import commands, request
from spoold.reporting.health import Health
from spoold.system.loop import Coroutine, Loop

_FASTEST, _SLOWEST = 2.0, 15.0
# A name may hold line breaks. Cut to the length of ours, it cannot forge a line.
_FORMAT = "%31j|%U|%A|%T|%N|%r"
_LINE = re.compile(r"^(spoold-\w{24})\|(\d+)\|(\d+)\|(\w+)\|([^|\n]*)\|(.*)", re.MULTILINE)

# The states that a job ends in, and what each says of a task that it cut off.
ENDS = {
    "BOOT_FAIL": "was lost with its node",
    "CANCELLED": "was cancelled in Slurm",
    "COMPLETED": "left no result",
    "DEADLINE": "missed its deadline",
    "FAILED": "left no result",
    "NODE_FAIL": "was lost with its node",
    "OUT_OF_MEMORY": "ran out of memory",
    "PREEMPTED": "was preempted",
    "TIMEOUT": "reached Slurm's time limit",
}


class SqueueEntry(NamedTuple):
    """A job as squeue lists it."""

    id: str
    state: str
    node: str
    reason: str


class SqueuePoller:
    """Calls squeue while it has any job, and less often while nothing changes.

    It holds the entries of the last call that succeeded. Each `SlurmJob` adds and removes itself.
    """

    def __init__(self, loop: Loop, health: Health, clusters: str | None) -> None:
        self.taken_at = 0.0  # when the call that gave the entries began
        self.problem: str | None = None
        self._loop = loop
        self._health = health
        self._clusters = clusters
        self._subject = f"Slurm's cluster {clusters}" if clusters else "Slurm"
        self._users: dict[str, int] = {}  # by the name of the job
        self._entries: dict[str, SqueueEntry] = {}
        self._polling = False
        self._hurried = False

    def __len__(self) -> int:
        return len(self._users)

    def add(self, name: str, uid: int) -> None:
        self._users[name] = uid
        self.hurry()
        if not self._polling:
            self._polling = True
            self._loop.begin(self._poll())

    def remove(self, name: str) -> None:
        self._users.pop(name, None)

    def entry(self, name: str) -> SqueueEntry | None:
        return self._entries.get(name)

    def hurry(self) -> None:
        """Ask again as soon as the rate allows, because something has changed."""
        self._hurried = True

    def _poll(self) -> Coroutine:
        interval = _FASTEST
        while self._users:
            yield from self._pause(_FASTEST, until=lambda: False)
            yield from self._pause(interval - _FASTEST, until=lambda: self._hurried)
            interval = _FASTEST if self._hurried else min(interval * 1.5, _SLOWEST)
            self._hurried = False
            if self._users:
                yield from self._call_squeue()
        self._polling, self.problem = False, None
        self._health.clear(self._subject)

    def _pause(self, seconds: float, until: Callable[[], bool]) -> Coroutine:
        is_due = self._loop.after(seconds)
        yield lambda: is_due() or until() or not self._users

    def _call_squeue(self) -> Coroutine:
        began, users = time.monotonic(), set(self._users.values())
        argv = ["squeue", "--noheader", "--all", "--states=all", f"--format={_FORMAT}"]
        argv += request.on(self._clusters)
        if len(users) == 1:  # the only filter that saves the controller any work
            argv.append(f"--user={users.pop()}")
        reply = yield from commands.run(self._loop, argv)
        self.problem = reply.problem
        if reply.problem:
            self._health.report(self._subject, f"{reply.problem}. Its tasks wait for it.")
            return
        self._health.clear(self._subject)
        self.taken_at = began
        entries: dict[str, SqueueEntry] = {}
        for name, uid, *fields in _LINE.findall(reply.output):
            # Of an array that the queue's arguments made, the part that is not over counts.
            if self._users.get(name) == int(uid) and (name not in entries or fields[1] not in ENDS):
                entries[name] = SqueueEntry(*fields)
        self._entries = entries
