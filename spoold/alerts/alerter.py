"""Turning the ends of tasks, and the troubles that need a person, into hooks and mail."""

import os
from collections.abc import Callable
from functools import cache, partial

from spoold.alerts import audience, hooks, output_mail, report, streaks
from spoold.alerts.outage import STORING
from spoold.alerts.outbox import Outbox, may_work_later
from spoold.config.file import default_shell
from spoold.config.paths import Paths
from spoold.model.task import FAILURES, Event, Spec, State, Task
from spoold.reporting import journal, text
from spoold.reporting.health import Alarm, Health
from spoold.scheduler.core import Scheduler
from spoold.store import alerts, tasks
from spoold.store.alerts import Alert, Message, Recipient
from spoold.store.database import Unavailable
from spoold.store.history import History
from spoold.system.loop import Coroutine, Flag, Loop

_PIECE = 20  # alerts in one commit
_AFTER_DISK_TROUBLE = 1.0
_TO_RECUR = 10.0  # a trouble of the last daemon that this one does not meet so soon has ended


class Alerter:
    """Observes the scheduler and the daemon's health, and sends each alert that they call for.

    The transaction that ends a task only stores that an alert is owed. A coroutine writes the
    reports in later ones, a few at a time, so that a flood of failures holds up no task. An alert
    is removed in the commit that stores its hook and its mail, so a crash neither loses nor doubles
    it. Nobody calls this class: the daemon makes one, and the loop drives it.
    """

    def __init__(self, loop: Loop, scheduler: Scheduler, paths: Paths, health: Health) -> None:
        self._loop = loop
        self._scheduler = scheduler
        self._db = scheduler.db
        self._queues = scheduler.queues
        self._paths = paths
        self._health = health
        self._has_work = Flag()
        self._outbox = Outbox(scheduler, paths, health, self._has_work)
        self._alarms: list[tuple[str, Alarm | None]] = []  # begun or ended, and not yet stored
        self._answered: set[int] = set()  # tasks whose callers have the result, and need no mail
        health.listener = self._note_alarm
        scheduler.observe(self._observe_end, "ended")
        scheduler.observe(partial(output_mail.observe, scheduler, paths), "deferred", "ended")
        scheduler.waits.listeners.append(self._note_answered)
        loop.call_later(_TO_RECUR, self._forget_old_alarms)
        loop.begin(self._run())

    def _observe_end(self, event: Event) -> None:
        task = event.task
        if task.kind == "hook":
            self._end_hook(task)
        elif self._needs_alert(task):
            alerts.add(self._db, task)
            self._has_work.set()

    def _needs_alert(self, task: Task) -> bool:
        """Tell whether a task's end may need an alert. For a success it costs three look-ups."""
        if task.kind == "borrowed":
            return False  # a fan-out's caller has the exit status
        config = self._queues.config
        job = config.job_of(task)
        if task.batch and not (job and job.alerts):
            return False  # its batch answers for it
        if task.state in FAILURES:
            who = audience.of(config, task.queue, job)
            return bool(who.on_failure or who.mail_to or who.mails_owners(self._paths))
        if task.state != State.SUCCEEDED:
            return False
        if alerts.streaks(self._db, task):
            return True
        if job:
            return bool(audience.of(config, task.queue, job, "on_success").on_success)
        queue = config.queues.get(task.queue)
        return bool(queue and queue.on_success)

    def _note_alarm(self, subject: str, alarm: Alarm | None) -> None:
        self._alarms.append((subject, alarm))
        self._has_work.set()

    def _note_answered(self, ids: set[int]) -> None:
        if answered := ids & {*self._outbox.held(), *alerts.owed_tasks(self._db)}:
            self._answered |= answered
            self._has_work.set()

    def _forget_old_alarms(self) -> None:
        for subject in alerts.alarms(self._db):
            if not self._health.is_alarming(subject):
                self._note_alarm(subject, None)

    def _run(self) -> Coroutine:
        while True:
            yield None
            self._has_work.clear()
            try:
                with self._db.transaction():
                    pause = self._step()
            except Unavailable as error:
                self._health.report(STORING, str(error))
                yield self._loop.after(_AFTER_DISK_TROUBLE)
            else:
                self._health.clear(STORING)
                yield from self._loop.sleep(pause, self._has_work)

    def _step(self) -> float:
        """Do the next piece of work, and return the seconds until there is more."""
        alarms, owed = self._alarms[:_PIECE], alerts.owed(self._db, _PIECE)
        for subject, alarm in alarms:
            if not alarm:
                alerts.remove_alarm(self._db, subject)
            elif alerts.add_alarm(self._db, subject):
                self._send_alarm(alarm)
        self._db.on_commit(partial(self._drop_alarms, len(alarms)))
        for alert in owed:
            alerts.remove(self._db, alert)
            if task := tasks.get(self._db, alert.task):
                self._send_alert(alert, task)
        for task_id in self._outbox.held() & self._answered:
            self._outbox.drop_held(task_id)
        pause = self._outbox.advance()
        if len(owed) == _PIECE or len(alarms) == _PIECE:
            return 0
        self._db.on_commit(self._answered.clear)
        return pause

    def _drop_alarms(self, stored: int) -> None:
        del self._alarms[:stored]

    def _send_alert(self, alert: Alert, task: Task) -> None:
        config = self._queues.config
        key = "on_success" if alert.state == State.SUCCEEDED else "on_failure"
        who = audience.of(config, task.queue, config.job_of(task), key)
        task = task._replace(state=alert.state, reason=alert.reason or None)  # it may be retried
        in_full = cache(partial(report.of_task, task, History(self._db, 0), self._paths))
        if command := getattr(who, key):
            stdin = f"{text.printable(task.label)}: {task.state}\n"
            if History(self._db, who.uid).sees(task):
                stdin = in_full().body
            output = f"{self._paths.output_of(task.id)}/{key}"
            self._add_hook(f"{key} for {task.label}", who.uid, command, task, stdin, output)
        spec = tasks.spec(self._db, task)
        recipients = who.recipients(self._paths, task.uid, spec)
        if key == "on_failure":
            self._mail_failure(task, spec, recipients, in_full)
        elif known := alerts.streaks(self._db, task):
            alerts.remove_streaks(self._db, task)
            for to in recipients:
                if streak := known.get(to.address):
                    self._outbox.add(to, report.of_recovery(in_full(), streak.failures))

    def _mail_failure(
        self, task: Task, spec: Spec, recipients: list[Recipient], in_full: Callable[[], Message]
    ) -> None:
        """Mail those who do not know of it: from a streak, from its output, or as its caller."""
        recurs = streaks.counts(task, spec, self._paths, bool(self._queues.config.job_of(task)))
        have_output = output_mail.addresses_mailed(self._scheduler, self._paths, task)
        held_for = task.id if spec.caller_is_told and not recurs else None
        brief = Message(report.subject(task), "")
        for to in recipients:
            failures = streaks.add_failure(self._db, task, to.address) if recurs else 1
            if failures and to.address not in have_output:
                message = brief if self._outbox.is_crowded(to) else in_full()
                message = report.in_streak(message, failures) if recurs else message
                self._outbox.add(to, message, held_for)

    def _send_alarm(self, alarm: Alarm) -> None:
        config = self._queues.config
        job = config.jobs.get(alarm.job or "")
        who = audience.of(config, alarm.queue, job)
        message = report.of_alarm(alarm)
        if who.on_failure:
            title, stand_in = f"on_failure for {alarm.subject}", report.stand_in(alarm)
            output = self._paths.output_of_alert(alarm.subject)
            self._add_hook(title, who.uid, who.on_failure, stand_in, message.body, output)
        owner = os.geteuid()
        if job:
            owner = config.queues[job.queue].uid if job.owner is None else job.owner
        for to in who.recipients(self._paths, owner, Spec(job.options if job else {})):
            self._outbox.add(to, message)

    def _add_hook(
        self, name: str, uid: int, command: str, about: Task, stdin: str, output: str
    ) -> None:
        argv = [default_shell(), "-c", command]
        hooks.add(self._scheduler, name, uid, argv, stdin.encode(), output, report.variables(about))

    def _end_hook(self, hook: Task) -> None:
        """Remove a hook that has ended. Run one again that was cut off before it could finish."""
        if hook.state == State.INTERRUPTED:
            self._scheduler.ledger.reopen(hook)
            return
        if self._outbox.is_sendmail(hook):
            self._outbox.end_sendmail(hook)
        elif may_work_later(hook) and (mail := output_mail.of_hook(self._db, hook)):
            to, message = mail
            brief = Message(message.subject, "")
            self._outbox.add(to, brief if self._outbox.is_crowded(to) else message)
            self._has_work.set()
        elif hook.reason:
            self._report_failed_hook(hook)
        tasks.remove(self._db, hook.id)

    def _report_failed_hook(self, hook: Task) -> None:
        """Log that a hook failed, and mail the report that it was to pass on."""
        spec, _, stdin = tasks.body(self._db, hook)
        where = f". Its output is in {spec.output}" if os.path.exists(spec.output or "") else ""
        complaint = text.printable(f"{hook.name} failed: {hook.reason}{where}")
        config, variables = self._queues.config, spec.variables or {}
        task = tasks.get(self._db, int(variables.get("SPOOLD_TASK_ID") or 0))
        self._db.on_commit(partial(journal.error, complaint, task))
        job = config.job_named(variables.get("SPOOLD_TASK_NAME", ""))
        who = audience.of(config, variables.get("SPOOLD_QUEUE", ""), job)
        for to in who._replace(on_failure=None).recipients(self._paths, os.geteuid()):
            self._outbox.add(to, Message(complaint, f"{complaint}\n\n{stdin.decode()}"))
            self._has_work.set()
