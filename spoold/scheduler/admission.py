"""Keeping back the work of an account that cron would refuse, such as one that has expired."""

from contextlib import suppress
from math import inf

from spoold.config import accounts
from spoold.config.file import DEFAULT_QUEUE
from spoold.model.task import Task
from spoold.reporting.health import Health
from spoold.scheduler.core import Scheduler
from spoold.scheduler.logins import Logins
from spoold.scheduler.reasons import PIECE, account
from spoold.store import refused, tasks
from spoold.store.database import Unavailable
from spoold.system.loop import Coroutine, Flag, Loop

_LOOK_INTERVAL = 1.0
_REFUSED = (
    "cron's PAM service refuses it, so its drops and jobs wait. "
    "Check `chage -l {}` and /etc/security/access.conf, or cancel them."
)


class Admission:
    """Holds the tasks that would run as a refused user's drops, until PAM admits that user.

    It keeps the users who are reported as a trouble: those who have such tasks. The dispatcher
    calls `holds_back` just before a start, when PAM's answer is fresh.
    """

    def __init__(self, loop: Loop, scheduler: Scheduler, logins: Logins, health: Health) -> None:
        self._loop = loop
        self._scheduler = scheduler
        self._db = scheduler.db
        self._logins = logins
        self._health = health
        self._reported: set[int] = set()
        self._wake = Flag()
        loop.begin(self._run())

    def holds_back(self, task: Task) -> bool:
        """Hold a ready task if it is refused, and with it a piece of its line, to save turns."""
        if not self._is_refused(task):
            return False
        line = tasks.ready(self._db, task.queue, task.weight > 0, task.submitter, PIECE)
        for each in filter(self._is_refused, {task, *line}):
            self._scheduler.hold(each, account.CAUSE)
        self._wake.set()
        return True

    def _is_refused(self, task: Task) -> bool:
        """Let pass a hook, which may carry an alert, and what a logged-in user has submitted."""
        if not self._logins.get(task.uid).is_refused or task.kind == "hook":
            return False
        return not tasks.spec(self._db, task).context

    def _run(self) -> Coroutine:
        while True:
            yield None
            self._wake.clear()
            users = self._reported
            with suppress(Unavailable):  # the dispatcher reports the disk's troubles
                users = refused.users(self._db)
                self._look(users)
            yield from self._loop.sleep(_LOOK_INTERVAL if users else inf, self._wake)

    def _look(self, users: set[int]) -> None:
        for uid in self._reported - users:
            self._health.clear(_subject(uid))
        self._reported &= users
        for uid in users:
            if not self._logins.is_current(uid, self._wake.set):
                continue
            if self._logins.get(uid).is_refused:
                self._reported.add(uid)
                message = _REFUSED.format(accounts.user_name(uid))
                self._health.report(_subject(uid), message, queue=DEFAULT_QUEUE)
            else:
                with self._db.transaction():
                    for task in refused.of_user(self._db, uid, PIECE):
                        self._scheduler.review(self._scheduler.ledger.hold(task, None))
                self._wake.set()


def _subject(uid: int) -> str:
    return f"the account of {accounts.user_name(uid)}"
