"""Telling people: the end of a task, or a trouble, becomes a hook and letters.

The transaction that ends a task only notes that an alert is owed. The report is written in a later
one, a few at a time, so that a flood of failures holds up no task.
"""

import os
from functools import cache, partial
from math import inf

from spoold.alerts import audience, report
from spoold.alerts.audience import Audience
from spoold.alerts.outbox import Outbox
from spoold.config.file import default_shell
from spoold.config.paths import Paths
from spoold.model.task import FAILURES, Body, Event, Spec, State, Task
from spoold.reporting import journal, text
from spoold.reporting.health import Alarm, Health
from spoold.scheduler.core import Scheduler
from spoold.store import alerts, tasks
from spoold.store.alerts import Alert
from spoold.store.database import Unavailable
from spoold.store.history import History
from spoold.store.letters import Letter
from spoold.system.loop import Coroutine, Flag, Loop

_PIECE = 20
_AFTER_TROUBLE = 1.0
_TO_RECUR = 10.0  # a trouble of the last daemon that this one does not meet so soon has ended


class Alerts:
    """Turns the ends of tasks, and the troubles that need a person, into hooks and letters."""

    def __init__(self, loop: Loop, scheduler: Scheduler, paths: Paths, health: Health) -> None:
        self._loop = loop
        self._scheduler = scheduler
        self._db = scheduler.db
        self._queues = scheduler.queues
        self._paths = paths
        self._health = health
        self._news = Flag()
        self._outbox = Outbox(scheduler, paths, health, self._news)
        self._alarms: list[tuple[str, Alarm | None]] = []  # begun or ended, and not yet stored
        self._told: set[int] = set()  # failures whose callers have them, and whose letters may go
        health.listener = self._note_alarm
        scheduler.observe(self._observe_end, "ended")
        scheduler.hooks.listeners.append(self._observe_hook)
        scheduler.waits.listeners.append(self._note_told)
        loop.call_later(_TO_RECUR, self._forget_old_alarms)
        loop.begin(self._keep_telling())

    def _observe_end(self, event: Event) -> None:
        task = event.task
        if task.kind in ("borrowed", "hook"):
            return  # a fan-out's caller has the exit status
        if self._is_owed(task):
            alerts.add(self._db, task)
            self._news.set()

    def _is_owed(self, task: Task) -> bool:
        """Tell whether a task's end may need an alert. For a success it costs two look-ups."""
        config = self._queues.config
        job = config.job_of(task)
        if task.batch and not (job and job.alerts):
            return False  # its batch answers for it
        if task.state in FAILURES:
            heard = audience.of(config, task.queue, job)
            return bool(heard.on_failure or heard.mail_to or heard.mails_owners(self._paths))
        if task.state != State.SUCCEEDED:
            return False
        if job:
            return bool(audience.of(config, task.queue, job).on_success)
        queue = config.queues.get(task.queue)
        return bool(queue and queue.on_success)

    def _note_alarm(self, subject: str, alarm: Alarm | None) -> None:
        self._alarms.append((subject, alarm))
        self._news.set()

    def _note_told(self, ids: set[int]) -> None:
        if told := {*self._outbox.held() & ids, *alerts.owed_among(self._db, ids)}:
            self._told |= told
            self._news.set()

    def _forget_old_alarms(self) -> None:
        for subject in alerts.alarms(self._db):
            if not self._health.is_alarming(subject):
                self._note_alarm(subject, None)

    def _keep_telling(self) -> Coroutine:
        while True:
            yield None
            self._news.clear()
            try:
                with self._db.transaction():
                    pause = self._step()
            except Unavailable:  # the dispatcher reports the disk's troubles
                yield self._loop.after(_AFTER_TROUBLE)
                continue
            if pause > 0:
                timer = self._loop.call_later(pause, self._news.set) if pause < inf else None
                yield self._news
                if timer:
                    timer.cancel()

    def _step(self) -> float:
        """Do the next piece of work, and return the seconds until there is more."""
        alarms = self._alarms[:_PIECE]
        for subject, alarm in alarms:
            if not alarm:
                alerts.remove_alarm(self._db, subject)
            elif alerts.add_alarm(self._db, subject):
                self._tell_of_alarm(alarm)
        self._db.on_commit(partial(self._alarms.__delitem__, slice(len(alarms))))
        for alert in (piece := alerts.waiting(self._db, _PIECE)):
            alerts.remove(self._db, alert)
            if task := tasks.get(self._db, alert.task):
                self._tell_of_task(alert, task)
        for task_id in self._outbox.held() & self._told:
            self._outbox.drop_held(task_id)
        pause = self._outbox.advance()
        if _PIECE in (len(piece), len(alarms)):
            return 0
        self._db.on_commit(self._told.clear)
        return pause

    def _tell_of_task(self, alert: Alert, task: Task) -> None:
        config = self._queues.config
        heard = audience.of(config, task.queue, config.job_of(task))
        task = task._replace(state=alert.state, reason=alert.reason or None)  # it may be retried
        brief = Letter(report.subject(task), "")
        in_full = cache(partial(report.of_task, task, History(self._db, 0), self._paths))
        key = "on_success" if alert.state == State.SUCCEEDED else "on_failure"
        if getattr(heard, key):
            stdin = f"{text.printable(task.label)}: {task.state}\n"
            if History(self._db, heard.uid).sees(task):
                stdin = in_full().report
            directory = f"{self._paths.output_of(task.id)}/{key}"
            self._run(heard, key, task.label, _variables(task), stdin, directory)
        if key == "on_failure":
            spec = tasks.spec(self._db, task)
            for to in heard.recipients(self._paths, task.uid, spec):
                letter = brief if self._outbox.is_crowded(to) else in_full()
                self._outbox.add(to, letter, task.id if spec.caller_is_told else None)

    def _tell_of_alarm(self, alarm: Alarm) -> None:
        config = self._queues.config
        job = config.jobs.get(alarm.job or "")
        heard, letter = audience.of(config, alarm.queue, job), report.of_alarm(alarm)
        if heard.on_failure:
            name = alarm.job or alarm.subject
            stand_in = Task(0, "hook", name, alarm.queue, 0, 0, 0, alarm.state, alarm.message)
            env, directory = _variables(stand_in), self._paths.output_of_alert(alarm.subject)
            self._run(heard, "on_failure", alarm.subject, env, letter.report, directory)
        owner = os.geteuid()
        if job:
            owner = config.queues[job.queue].uid if job.owner is None else job.owner
        spec = Spec(job.options) if job else None
        for to in heard.recipients(self._paths, owner, spec):
            self._outbox.add(to, letter)

    def _run(
        self, heard: Audience, key: str, about: str, env: dict[str, str], stdin: str, output: str
    ) -> None:
        command = [default_shell(), "-c", getattr(heard, key)]
        body = Body(Spec({}, argv=command, variables=env, output=output), stdin=stdin.encode())
        self._scheduler.hooks.add(f"{key} for {about}", heard.uid, body, self._scheduler.now())

    def _observe_hook(self, hook: Task) -> None:
        """Complain of a hook that failed, and mail the report that it was to pass on."""
        if self._outbox.observe_hook(hook) or not hook.reason:
            return
        spec, _, stdin = tasks.body(self._db, hook)
        where = f". Its output is in {spec.output}" if os.path.exists(spec.output or "") else ""
        complaint = text.printable(f"{hook.name} failed: {hook.reason}{where}")
        self._db.on_commit(partial(journal.error, complaint))
        config, about = self._queues.config, spec.variables or {}
        job = config.job_named(about.get("SPOOLD_TASK_NAME", ""))
        heard = audience.of(config, about.get("SPOOLD_QUEUE", ""), job)
        for to in heard._replace(on_failure=None).recipients(self._paths, os.geteuid()):
            self._outbox.add(to, Letter(complaint, f"{complaint}\n\n{stdin.decode()}"))
            self._news.set()


def _variables(task: Task) -> dict[str, str]:
    """Return what a hook is told in its environment. Hooks put these into a mail's subject."""
    return {
        "SPOOLD_TASK_ID": str(task.id or ""),
        "SPOOLD_TASK_NAME": text.printable(task.name),
        "SPOOLD_QUEUE": task.queue,
        "SPOOLD_ATTEMPT": str(task.attempts),
        "SPOOLD_STATE": task.state,
        "SPOOLD_REASON": text.printable(task.reason or ""),
        "SPOOLD_EXIT_CODE": "" if task.exit_code is None else str(task.exit_code),
    }
