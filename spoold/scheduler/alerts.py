"""Telling of failures: each becomes a hook that runs the queue's `on_failure`."""

import os
import shutil

from spoold import text
from spoold.config.file import Queue, default_shell
from spoold.config.paths import Paths
from spoold.health import Health
from spoold.loop import Coroutine, Flag, Loop
from spoold.model.task import FAILURES, Body, Event, Spec, Task
from spoold.protocol.documents import timestamp
from spoold.runner import output
from spoold.scheduler.core import Scheduler
from spoold.store import alerts, batches, tasks
from spoold.store.alerts import Alert
from spoold.store.database import Unavailable
from spoold.store.history import History

TIMEOUT = 60.0

_PIECE = 20
_AFTER_TROUBLE = 1.0
_LINES = 20
_MOST_MEMBERS = 10


class Alerts:
    def __init__(self, loop: Loop, scheduler: Scheduler, paths: Paths, health: Health) -> None:
        self._loop = loop
        self._scheduler = scheduler
        self._db = scheduler.db
        self._paths = paths
        self._history = History(self._db, 0)
        self._has_news = Flag()
        scheduler.observe(self._observe)
        loop.begin(self._keep_telling())

    def _observe(self, event: Event) -> None:
        task = event.task
        # A batch answers for its tasks, and a fan-out's caller has its exit status.
        answers_for_itself = task.batch is None and task.kind not in ("borrowed", "hook")
        if event.what == "ended" and task.state in FAILURES and answers_for_itself:
            queue = self._scheduler.queues.get(task.queue)
            if queue and queue.on_failure:
                alerts.add(self._db, task)
                self._has_news.set()

    def _keep_telling(self) -> Coroutine:
        while True:
            yield None
            self._has_news.clear()
            try:
                with self._db.transaction():
                    for alert in (piece := alerts.waiting(self._db, _PIECE)):
                        self._tell(alert)
            except Unavailable:  # the dispatcher reports the disk's troubles
                yield self._loop.after(_AFTER_TROUBLE)
            else:
                if not piece:
                    yield self._has_news

    def _tell(self, alert: Alert) -> None:
        alerts.remove(self._db, alert)
        task = tasks.get(self._db, alert.task)
        queue = self._scheduler.queues.get(task.queue) if task else None
        if task and queue and queue.on_failure:
            body, now = self._hook(alert, task, queue), self._scheduler.now()
            self._scheduler.hooks.add(f"on_failure for {task.label}", queue.uid, body, now)

    def _hook(self, alert: Alert, task: Task, queue: Queue) -> Body:
        variables = {
            "SPOOLD_TASK_ID": str(task.id),
            "SPOOLD_TASK_NAME": text.printable(task.name),  # hooks put it into a mail's subject
            "SPOOLD_QUEUE": task.queue,
            "SPOOLD_ATTEMPT": str(task.attempts),
            "SPOOLD_STATE": alert.state,
            "SPOOLD_REASON": text.printable(alert.reason),
            "SPOOLD_EXIT_CODE": "" if task.exit_code is None else str(task.exit_code),
        }
        directory = f"{self._paths.output_of(task.id)}/on_failure"
        shutil.rmtree(directory, ignore_errors=True)
        command = [default_shell(), "-c", queue.on_failure or ""]
        spec = Spec({"timeout": TIMEOUT}, argv=command, variables=variables, output=directory)
        # The queue may have been given to another user since the task was accepted.
        if History(self._db, queue.uid).sees(task):
            return Body(spec, stdin=self._report(alert, task).encode())
        return Body(spec, stdin=f"{text.printable(task.label)}: {alert.state}\n".encode())

    def _report(self, alert: Alert, task: Task) -> str:
        lines = [
            f"{task.label} in queue {task.queue} on {os.uname().nodename}: {alert.state}",
            f"Reason:   {alert.reason}",
            f"Accepted: {timestamp(task.accepted_at)}",
            f"Ended:    {timestamp(task.ended_at)}",
        ]
        if task.kind == "batch":
            for member in batches.unsuccessful(self._db, task.id, _MOST_MEMBERS):
                lines += ["", f"{member.label}: {member.state}: {member.reason}"]
                lines += self._last_words(member)
        else:
            lines += [
                f"Attempt {attempt.number}: {attempt.state}"
                f" after {text.duration(attempt.duration or 0)}: {attempt.reason}"
                for attempt in self._history.attempts(task)[-_LINES:]
            ]
            lines += self._last_words(task)
        lines += ["", f"More: spoold show {task.id}; spoold log {task.id}"]
        return "".join(f"{text.printable(line.expandtabs())}\n" for line in lines)

    def _last_words(self, task: Task) -> list[str]:
        directory = self._paths.output_of_attempt(task.id, task.attempts)
        for stream in ("stderr", "stdout"):
            if tail := output.tail(directory, stream, _LINES):
                return [f"The end of its {stream}:", *(f"    {line}" for line in tail)]
        return []
