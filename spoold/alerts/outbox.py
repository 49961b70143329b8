"""Mailing reports: the first at once, and later ones as one digest a minute for each recipient."""

import os
import time
from collections.abc import KeysView
from functools import partial
from math import inf

from spoold.alerts import audience, hooks, mime, report
from spoold.config import accounts
from spoold.config.file import DEFAULT_QUEUE
from spoold.config.paths import Paths
from spoold.model.task import Task
from spoold.reporting import journal, text
from spoold.reporting.health import Health
from spoold.scheduler.core import Scheduler
from spoold.store import alerts
from spoold.store.alerts import Message, Recipient
from spoold.system.loop import Flag

_BETWEEN_MAILS = 60.0
_FIRST_PAUSE = 2.0  # after a failure to send. It doubles, up to the time between mails
_KEPT = 5 * 86400  # so long is a message tried, as a mail server would try it
_REFUSAL_SHOWN = 86400.0  # how long a refusal is a trouble
_FOR_CALLER = 5.0  # how long a caller may take to begin its wait, or to take it up again

# These statuses say that the mailer is out of order, as with a wrong password or no DNS. It would
# fail any mail alike, so nothing is gained by giving one up.
_OUT_OF_ORDER = {
    *(os.EX_TEMPFAIL, os.EX_NOHOST, os.EX_NOPERM, os.EX_CONFIG),
    *(os.EX_OSERR, os.EX_OSFILE, os.EX_CANTCREAT, os.EX_IOERR),
}


class Outbox:
    """Keeps each message in the store until sendmail, run as a hook, has taken or refused it.

    A recipient has at most one sendmail at a time, which carries all their messages, unless that
    mail was just refused. A message about a task whose caller waits is held, and dropped once the
    caller has the result. Only the Alerter calls this, and changes are made within its
    transactions. All times in memory are on the monotonic clock.
    """

    def __init__(self, scheduler: Scheduler, paths: Paths, health: Health, wake: Flag) -> None:
        """`wake` is set when `advance` has something to do before the time that it gave."""
        self._scheduler = scheduler
        self._db = db = scheduler.db
        self._paths = paths
        self._health = health
        self._wake = wake
        self._pending = db.cached(partial(alerts.recipients, db))  # who has mail to be sent
        self._in_transit = db.cached(partial(alerts.in_transit, db))  # by the id of the hook
        self._held = db.cached(  # until when, by task
            lambda: dict.fromkeys(alerts.tasks_with_held_mail(db), _from_now(_FOR_CALLER))
        )
        self._quiet_until: dict[Recipient, float] = {}
        self._pauses: dict[Recipient, float] = {}  # of those whose last mail failed
        self._refused: dict[Recipient, bool] = {}  # of those whose last was refused: was it split?

    def is_crowded(self, to: Recipient) -> bool:
        """Tell whether the next digest would give no more of a new message than its subject."""
        return alerts.count_unsent(self._db, to, report.IN_FULL) == report.IN_FULL

    def add(self, to: Recipient, message: Message, held_for: int | None = None) -> None:
        """Store a message. It is not sent if the caller of the task `held_for` gets the result."""
        if held_for is None:
            self._pending().add(to)
        else:
            self._held()[held_for] = _from_now(_FOR_CALLER)
        alerts.add_mail(self._db, to, message, self._scheduler.now(), held_for)

    def held(self) -> KeysView[int]:
        """Return the tasks whose mail is held, since their callers may yet get the result."""
        return self._held().keys()

    def drop_held(self, task_id: int) -> None:
        self._held().pop(task_id, None)
        alerts.remove_held_mail(self._db, task_id)

    def advance(self) -> float:
        """Send what is due, within a transaction. Return the seconds until more may be."""
        now = time.monotonic()
        held, pending = self._held(), self._pending()
        for task_id in [each for each, until in held.items() if until <= now]:
            if task_id in self._scheduler.waits:
                held[task_id] = now + _FOR_CALLER
            else:
                del held[task_id]
                pending.update(alerts.release_held_mail(self._db, task_id))
        self._quiet_until = {to: end for to, end in self._quiet_until.items() if end > now}
        for to in pending.difference(self._in_transit().values(), self._quiet_until):
            self._send(to)
        quiet = [end for to, end in self._quiet_until.items() if to in pending]
        return min([inf, *held.values(), *quiet]) - now

    def is_sendmail(self, hook: Task) -> bool:
        return hook.id in self._in_transit()

    def end_sendmail(self, hook: Task) -> None:
        """Remove the messages that sendmail has taken or refused, or have them tried again."""
        to = self._in_transit().pop(hook.id)
        self._pending().add(to)
        self._wake.set()
        if hook.exit_code == 0:  # even if the process that delivers it outlasted the timeout
            alerts.remove_sent(self._db, to)
            self._db.on_commit(partial(self._note_success, to))
            return
        said = "; ".join(report.last_lines(self._output(to), "stderr", 10))[:500]
        problem = text.printable(f"sendmail failed: {hook.reason}: {said}").rstrip(":. ")
        if may_work_later(hook):
            self._note_failure(to, problem)
        else:
            self._give_up_refused(to, problem)
        alerts.set_hook(self._db, to, None)

    def _give_up_refused(self, to: Recipient, problem: str) -> None:
        """Have less sent than was refused, so that no message takes another with it.

        A digest is split. A single report leaves its subject. If even subjects are refused, the
        default queue's audience is alerted, which it may be by another address or by a hook.
        """
        first, *others = alerts.sent(self._db, to)
        self._quiet_until[to] = _from_now(_FIRST_PAUSE)
        self._refused[to] = bool(first.body and others)
        if self._refused[to]:
            return
        alerts.remove_sent(self._db, to)
        if first.body:
            self.add(to, Message(first.subject, ""))
        lost = text.some([message.subject for message in (first, *others)])
        self._db.on_commit(partial(journal.error, f"gave up a mail to {to.address}: {lost}"))
        subject, message = f"a refused {_subject(to)}", f"{problem}. The journal says what it held."
        self._health.report(
            subject, message, _REFUSAL_SHOWN, queue=None if first.body else DEFAULT_QUEUE
        )

    def _send(self, to: Recipient) -> None:
        in_transit = self._in_transit()
        if to in self._pauses:
            self._reconsider(to)
        total = 1 if self._refused.get(to) else alerts.count_unsent(self._db, to)
        if not (first := alerts.unsent(self._db, to, min(total, report.LISTED))):
            self._pending().remove(to)
            self._db.on_commit(partial(self._end_trouble, to))
        elif not audience.sendmail():
            self._note_failure(to, audience.NO_SENDMAIL)
        else:
            digest = report.digest(first, total)
            mail = mime.as_mail(digest, accounts.user_name(to.sender), to.address)
            argv = audience.sendmail_to(to)
            hook = hooks.add(self._scheduler, _subject(to), to.sender, argv, mail, self._output(to))
            alerts.set_hook(self._db, to, hook.id, total)
            in_transit[hook.id] = to
            self._pending().remove(to)

    def _reconsider(self, to: Recipient) -> None:
        """Before another try, give up old mail, and follow a config that has been mended."""
        db, config = self._db, self._scheduler.queues.config
        if not audience.is_still_mailed(config, self._paths, to.address):
            for other in audience.of(config, DEFAULT_QUEUE).recipients(self._paths, os.geteuid()):
                self._pending().add(other)
                alerts.copy_mail(db, to, other)
                self._wake.set()
            dropped = alerts.remove_mail_before(db, to, inf)
            why = "the config no longer mails there"
        else:
            dropped = alerts.remove_mail_before(db, to, self._scheduler.now() - _KEPT)
            why = f"they could not be sent for {text.duration(_KEPT)}"
        if dropped:
            loss = f"gave up mailing {text.count(dropped, 'alert')} to {to.address}: {why}"
            db.on_commit(partial(journal.error, loss))

    def _note_success(self, to: Recipient) -> None:
        if self._refused.pop(to, None) is None:  # a refusal is to delay no other message
            self._quiet_until[to] = _from_now(_BETWEEN_MAILS)
        self._end_trouble(to)

    def _end_trouble(self, to: Recipient) -> None:
        self._pauses.pop(to, None)
        self._health.clear(_subject(to))

    def _note_failure(self, to: Recipient, problem: str) -> None:
        pause = self._pauses.get(to, _FIRST_PAUSE)
        self._quiet_until[to] = _from_now(pause)
        self._pauses[to] = min(2 * pause, _BETWEEN_MAILS)
        self._health.report(_subject(to), f"{problem.rstrip('.')}. It will be tried again.")

    def _output(self, to: Recipient) -> str:
        return self._paths.output_of_alert(f"{to.sender} {_subject(to)}")


def may_work_later(sendmail: Task) -> bool:
    """Tell whether a run of sendmail has failed in a way that is not the fault of its mail."""
    return sendmail.exit_code is None or sendmail.exit_code in _OUT_OF_ORDER


def _subject(to: Recipient) -> str:
    return f"mail to {to.address}"


def _from_now(seconds: float) -> float:
    return time.monotonic() + seconds
