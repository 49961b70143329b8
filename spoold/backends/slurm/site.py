"""What all attempts share: the controller, and the shared directories."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from spoold.backends.slurm import commands, folder, receipt
from spoold.backends.slurm.clerk import Clerk
from spoold.backends.slurm.commands import Answer, Steps
from spoold.backends.slurm.roll import Roll
from spoold.health import Health
from spoold.loop import Coroutine, Loop

RETRY = 5.0


class Site:
    def __init__(self, loop: Loop, health: Health) -> None:
        self.loop = loop
        self.health = health
        self.roll = Roll(loop, health)
        self._clerks: dict[str, Clerk] = {}
        self._line: deque[object] = deque()

    def clerk(self, handle: str) -> Clerk:
        """One for each directory, so that one that hangs holds up no other."""
        if (directory := os.path.dirname(handle)) not in self._clerks:
            self._clerks[directory] = Clerk(self.loop, self.health, directory)
        return self._clerks[directory]

    @contextmanager
    def place_in_line(self) -> Iterator[Callable[[], bool]]:
        """Gives a test for being first. Requests go singly: Slurm then gets them in our order."""
        self._line.append(place := object())
        try:
            yield lambda: self._line[0] is place
        finally:
            self._line.remove(place)

    def scancel(self, handle: str, *flags: str) -> Steps[Answer]:
        """By name: a controller that has lost a job may give its id to another."""
        with self.place_in_line() as is_first:
            yield is_first
            argv = ["scancel", f"--name={os.path.basename(handle)}", *flags]
            return (yield from commands.run(self.loop, argv))

    def clear_away(self, receipt_path: str) -> None:
        """What a daemon left that died after it had stored the result."""
        found, _ = receipt.read(receipt_path)
        if found:
            self.loop.begin(self.tidy(found.folder, receipt_path, may_be_in_slurm=True))
        else:
            _remove(receipt_path)

    def tidy(self, handle: str, receipt_path: str, may_be_in_slurm: bool) -> Coroutine:
        while may_be_in_slurm and (yield from self.scancel(handle)).may_pass:
            yield from commands.pause(self.loop, RETRY)
        yield from self.clerk(handle).do(partial(folder.remove, handle))
        _remove(receipt_path)


def _remove(receipt_path: str) -> None:
    with suppress(OSError):  # the next daemon tries again
        os.unlink(receipt_path)
