"""Mailing reports: the first at once, and later ones as one digest a minute for each recipient.

A letter stays in the store until sendmail, which runs as a hook, has taken it.
"""

import os
import time
from collections.abc import KeysView
from functools import partial
from math import inf

from spoold.alerts import audience, report
from spoold.config import accounts
from spoold.config.file import DEFAULT_QUEUE
from spoold.config.paths import Paths
from spoold.model.task import Body, Spec, Task
from spoold.reporting import journal, text
from spoold.reporting.health import Health
from spoold.scheduler.core import Scheduler
from spoold.store import letters
from spoold.store.letters import Letter, Recipient
from spoold.system.loop import Flag

_BETWEEN_MAILS = 60.0
_FIRST_PAUSE = 2.0  # after a failure to send. It doubles, up to the time between mails
_KEPT = 5 * 86400  # a letter that cannot be sent; as long as a mail server would try
_FOR_CALLER = 5.0  # how long a caller may take to begin its wait, or to take it up again


class Outbox:
    """Keeps letters until sendmail has taken them."""

    def __init__(self, scheduler: Scheduler, paths: Paths, health: Health, news: Flag) -> None:
        """`news` is set when `advance` has something to do before the time that it gave."""
        self._scheduler = scheduler
        self._db = db = scheduler.db
        self._paths = paths
        self._health = health
        self._news = news
        self._pending = db.cached(lambda: {*letters.recipients(db)})
        self._in_transit = db.cached(partial(letters.in_transit, db))
        self._held = db.cached(lambda: dict.fromkeys(letters.held(db), _from_now(_FOR_CALLER)))
        self._quiet_until: dict[Recipient, float] = {}  # on the monotonic clock, as `_held` is
        self._pauses: dict[Recipient, float] = {}

    def is_crowded(self, to: Recipient) -> bool:
        """Tell whether the next digest would give no more of a new letter than its subject."""
        return letters.count_unsent(self._db, to, report.IN_FULL) == report.IN_FULL

    def add(self, to: Recipient, letter: Letter, unless: int | None = None) -> None:
        """Store a letter. It is not sent if the caller of the task `unless` gets that result."""
        if unless is None:
            self._pending().add(to)
        else:
            self._held()[unless] = _from_now(_FOR_CALLER)
        letters.add(self._db, to, letter, self._scheduler.now(), unless)

    def held(self) -> KeysView[int]:
        """Return the tasks whose letters wait to see whether their callers are told."""
        return self._held().keys()

    def drop_held(self, task_id: int) -> None:
        self._held().pop(task_id, None)
        letters.drop_held(self._db, task_id)

    def advance(self) -> float:
        """Send what is due, within a transaction. Return the seconds until more may be."""
        now, held, pending = time.monotonic(), self._held(), self._pending()
        for task_id in [each for each, until in held.items() if until <= now]:
            if task_id in self._scheduler.waits:
                held[task_id] = now + _FOR_CALLER
            else:
                del held[task_id]
                pending.update(letters.release(self._db, task_id))
        self._quiet_until = {to: end for to, end in self._quiet_until.items() if end > now}
        for to in pending.difference(self._in_transit().values(), self._quiet_until):
            self._send(to)
        quiet = [end for to, end in self._quiet_until.items() if to in pending]
        return min([inf, *held.values(), *quiet]) - now

    def observe_hook(self, hook: Task) -> bool:
        """Deal with the end of a hook, and tell whether it was one that sent mail."""
        if not (to := self._in_transit().pop(hook.id, None)):
            return False
        self._news.set()
        if hook.exit_code == 0:  # even if the process that delivers it outlasted the timeout
            letters.remove_sent(self._db, to)
            self._db.on_commit(partial(self._note_success, to))
            return True
        letters.set_hook(self._db, to, None)
        self._pending().add(to)
        said = "".join(f": {line}" for line in report.last_lines(self._output(to), "stderr", 1))
        self._note_failure(to, f"sendmail failed: {hook.reason}{said[:200]}")
        return True

    def _send(self, to: Recipient) -> None:
        in_transit = self._in_transit()
        if to in self._pauses:
            self._reconsider(to)
        if not (first := letters.unsent(self._db, to, report.LISTED)):
            self._pending().remove(to)
            self._db.on_commit(partial(self._end_trouble, to))
        elif not (sendmail := audience.sendmail()):
            self._note_failure(to, audience.NO_SENDMAIL)
        else:
            letter = report.digest(first, letters.count_unsent(self._db, to))
            mail = report.as_mail(letter, accounts.user_name(to.sender), to.address)
            spec = Spec({}, argv=[sendmail, "-i", to.address], output=self._output(to))
            hook = self._scheduler.hooks.add(
                _subject(to), to.sender, Body(spec, stdin=mail), self._scheduler.now()
            )
            letters.set_hook(self._db, to, hook.id)
            in_transit[hook.id] = to
            self._pending().remove(to)

    def _reconsider(self, to: Recipient) -> None:
        """Before another try, give up old letters, and follow a config that has been mended."""
        db, config = self._db, self._scheduler.queues.config
        if not audience.is_still_mailed(config, self._paths, to.address):
            for other in audience.of(config, DEFAULT_QUEUE).recipients(self._paths, os.geteuid()):
                self._pending().add(other)
                letters.copy(db, to, other)
                self._news.set()
            dropped, why = letters.remove_older(db, to, inf), "the config no longer mails there"
        else:
            dropped = letters.remove_older(db, to, self._scheduler.now() - _KEPT)
            why = f"they could not be sent for {text.duration(_KEPT)}"
        if dropped:
            loss = f"gave up mailing {text.count(dropped, 'alert')} to {to.address}: {why}"
            db.on_commit(partial(journal.error, loss))

    def _note_success(self, to: Recipient) -> None:
        self._quiet_until[to] = _from_now(_BETWEEN_MAILS)
        self._end_trouble(to)

    def _end_trouble(self, to: Recipient) -> None:
        self._pauses.pop(to, None)
        self._health.clear(_subject(to))

    def _note_failure(self, to: Recipient, problem: str) -> None:
        pause = self._pauses.get(to, _FIRST_PAUSE)
        self._quiet_until[to], self._pauses[to] = _from_now(pause), min(2 * pause, _BETWEEN_MAILS)
        self._health.report(_subject(to), f"{problem.rstrip('.')}. It will be tried again.")

    def _output(self, to: Recipient) -> str:
        return self._paths.output_of_alert(f"{to.sender} {_subject(to)}")


def _subject(to: Recipient) -> str:
    return f"mail to {to.address}"


def _from_now(seconds: float) -> float:
    return time.monotonic() + seconds
