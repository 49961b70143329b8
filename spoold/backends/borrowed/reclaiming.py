"""Taking slots back from a fan-out that does not return them: a dead, suspended or slow one."""

from collections.abc import Callable
from functools import partial

from spoold.backends.borrowed.borrower import Borrower
from spoold.backends.interface import Report
from spoold.backends.lock_files import LockFiles
from spoold.model.launch import Result
from spoold.process import tree, watcher
from spoold.process.ending import Ending
from spoold.system import procfs
from spoold.system.loop import Loop

_GRACE = 10.0  # from TERM to KILL, as in a fan-out
_CANCEL_BOUND = _GRACE + 5
_POLL_DISCONNECTED, _POLL = 0.1, 0.5


class Reclaimer:
    """Looks at each fan-out that holds slots, and reports the results that the fan-out cannot."""

    def __init__(
        self, loop: Loop, lock_files: LockFiles, report: Report, looked: Callable[[Borrower], None]
    ) -> None:
        self._loop = loop
        self._lock_files = lock_files
        self._report = report
        self._looked = looked

    def watch(self, borrower: Borrower) -> None:
        """Look at a fan-out now and then, for as long as it holds a slot or is suspended."""
        if not borrower.is_watched:
            borrower.is_watched = True
            pause = _POLL if borrower.link else _POLL_DISCONNECTED
            self._loop.call_later(pause, partial(self.look, borrower, is_due=True))

    def look(self, borrower: Borrower, is_due: bool = False) -> None:
        if is_due:
            borrower.is_watched = False
        borrower.is_suspended = procfs.state(borrower.pid) == procfs.STOPPED
        if not borrower.link and not self._lock_files.is_held(borrower.handle):
            borrower.is_suspended = False
            for key in borrower.held:
                lost = Result("lost", "its fan-out ended without reporting the result")
                self._report(borrower.token(key), lost)
        elif borrower.is_suspended:
            self._take_ended(borrower)
        if borrower.held or borrower.is_suspended:
            self.watch(borrower)
        self._looked(borrower)

    def cancel(self, borrower: Borrower, key: int) -> None:
        """Take a slot back once its command has had time to end. End it if its fan-out cannot."""
        holder = borrower.held[key]

        def take_back() -> None:
            if borrower.held.get(key) is holder:
                self._report(borrower.token(key), Result("cancel"))

        self._loop.call_later(_CANCEL_BOUND, take_back)
        if procfs.state(borrower.pid) == procfs.STOPPED:
            # A fan-out could name any pid, so only its own descendants are signalled.
            candidates = partial(tree.descendants, borrower.pid)
            Ending(self._loop, candidates, lambda each: each.pid == holder.pid, _GRACE, take_back)

    def _take_ended(self, borrower: Borrower) -> None:
        """Report each command of a suspended fan-out that has ended, or has not begun."""
        named = {holder.pid for holder in borrower.held.values()}
        has_others = any(child.pid not in named for child in tree.children(borrower.pid))
        for key, holder in borrower.held.items():
            if tree.find(holder.pid):
                continue
            exit_code, signal = watcher.exit_of_zombie(holder.pid)
            if exit_code is not None or signal:
                result = Result(
                    "cancel" if holder.is_cancelled else "exit", None, exit_code, signal
                )
                self._report(borrower.token(key), result)
            elif not has_others:
                why = "its fan-out was suspended, and the slot was taken back"
                self._report(borrower.token(key), Result("cancel", why))
