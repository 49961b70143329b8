"""Running `on_failure`. A hook runs in a runner, so it outlives the daemon and is run once."""

import os
import shutil
from functools import partial

from spoold import journal, text
from spoold.backends.interface import Backend
from spoold.config.file import Queue, default_shell
from spoold.config.paths import Paths
from spoold.daemon.queues import Queues
from spoold.errors import Refusal
from spoold.model.launch import Result
from spoold.model.task import Attempt, Spec, State, Task, verdict
from spoold.protocol.documents import timestamp
from spoold.runner import output
from spoold.scheduler.launcher import Launcher
from spoold.store import alerts, batches
from spoold.store.alerts import Alert
from spoold.store.database import Database
from spoold.store.history import History

TIMEOUT = 60.0
AT_ONCE = 8

_LINES = 20
_MOST_MEMBERS = 10


class Alerts:
    def __init__(
        self, db: Database, paths: Paths, queues: Queues, launcher: Launcher, backend: Backend
    ) -> None:
        self._db = db
        self._paths = paths
        self._queues = queues
        self._launcher = launcher
        self._backend = backend
        self._history = History(db, 0)
        self._running: dict[str, Alert] = {}

    def recover(self) -> None:
        for alert in alerts.started(self._db):
            assert alert.token and alert.handle
            self._running[alert.token] = alert
            self._backend.adopt(alert.handle, alert.token)

    def start_due(self) -> None:
        for alert in alerts.waiting(self._db, max(AT_ONCE - len(self._running), 0)):
            task = self._history.task(alert.task)
            queue = self._queues.config.queues.get(task.queue)
            if queue and queue.on_failure:
                self._start(alert, task, queue)
            else:
                alerts.remove(self._db, alert)

    def finish(self, token: str, result: Result) -> None:
        alert = self._running.pop(token)
        self._db.on_rollback(partial(self._running.__setitem__, token, alert))
        self._db.on_commit(partial(self._backend.release, token))
        # One that was cut off by a stop or a reboot may not have got its message out.
        if result.ending in ("postponed", "stop", "lost"):
            alerts.save(self._db, alert._replace(token=None, handle=None))
            return
        alerts.remove(self._db, alert)
        state, reason = verdict(result, TIMEOUT)
        if state != State.SUCCEEDED:
            self._db.on_commit(partial(self._complain, self._history.task(alert.task), reason))

    def _complain(self, task: Task, reason: str | None) -> None:
        kept = self._output(task)
        where = f". Its output is in {kept}" if os.path.exists(kept) else ""
        journal.error(f"on_failure for {task.label} failed: {reason}{where}")

    def _output(self, task: Task) -> str:
        return f"{self._paths.output_of(task.id)}/on_failure"

    def _start(self, alert: Alert, task: Task, queue: Queue) -> None:
        token = os.urandom(12).hex()
        variables = {
            "SPOOLD_STATE": alert.state,
            "SPOOLD_REASON": text.printable(alert.reason),
            "SPOOLD_EXIT_CODE": "" if task.exit_code is None else str(task.exit_code),
        }
        command = [default_shell(), "-c", queue.on_failure or ""]
        spec = Spec({"timeout": TIMEOUT, "env": variables}, argv=command)
        # A name on one line, since hooks put it into the subject of a mail.
        hook = task._replace(kind="command", uid=queue.uid, name=text.printable(task.name))
        attempt = Attempt(task.id, task.attempts, token, "local", "", 0, 0, 0)
        try:
            launch, _ = self._launcher.make(hook, attempt, queue, spec, b"")
            handle = self._backend.reserve(queue, token)
        except OSError:
            return  # it stays due
        except Refusal as refusal:
            alerts.remove(self._db, alert)
            self._db.on_commit(partial(self._complain, task, str(refusal)))
            return
        self._db.on_rollback(partial(self._backend.release, token))
        self._running[token] = alert
        self._db.on_rollback(partial(self._running.pop, token))
        alerts.save(self._db, alert._replace(token=token, handle=handle))
        shutil.rmtree(self._output(task), ignore_errors=True)
        # The queue may have been given to another user since the task was accepted.
        allowed = History(self._db, queue.uid).sees(task)
        report = self._report(alert, task) if allowed else f"{hook.label}: {alert.state}\n"
        launch = launch._replace(output=self._output(task))
        self._db.on_commit(partial(self._backend.start, launch, report.encode()))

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
