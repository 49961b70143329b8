"""The job key `mail_output`: mailing what a run has printed, as cron does.

This mail bypasses the outbox, whose digests leave reports out. It goes there only if sendmail is
out of order. If it is refused, the Alerter passes it on like the input of any hook that failed.
"""

import os
import re
from collections.abc import Iterator

from spoold.alerts import audience, hooks, mime, report
from spoold.config import accounts
from spoold.config.paths import Paths
from spoold.model.output import Cursor
from spoold.model.task import FAILURES, Event, Task
from spoold.output import reader
from spoold.reporting import text
from spoold.scheduler.core import Scheduler
from spoold.store import batches, tasks
from spoold.store.alerts import Message, Recipient
from spoold.store.database import Database

_DIRECTORY = "mail_output"  # for what its sendmail prints
_MOST_BYTES = 1 << 20
_MOST_MEMBERS = 1000


def observe(scheduler: Scheduler, paths: Paths, event: Event) -> None:
    """Queue the mail for an attempt or a batch that has ended, if its job asks for it."""
    task = event.task
    has_run = event.result or (task.kind == "batch" and task.started_at)
    recipients = _recipients(scheduler, task) if has_run else []
    if not (recipients and (body := _body(scheduler.db, paths, task))):
        return
    outcome = f"; {task.state}: {task.reason}" if task.state in FAILURES else ""
    message = Message(text.printable(f"output of {task.label}{outcome}"), body)
    for to in recipients:
        name = f"mailing the output of {task.label} to {to.address}"
        argv = audience.sendmail_to(to)
        mail = mime.as_mail(message, accounts.user_name(to.sender), to.address)
        output = f"{paths.output_of(task.id)}/{_DIRECTORY}"
        hooks.add(scheduler, name, to.sender, argv, mail, output, report.variables(task))


def of_hook(db: Database, hook: Task) -> tuple[Recipient, Message] | None:
    """Return the mail that a hook was to send, if `observe` has made that hook."""
    spec, _, mail = tasks.body(db, hook)
    if spec.argv and os.path.basename(spec.output or "") == _DIRECTORY:
        return Recipient(hook.uid, spec.argv[-1]), mime.as_message(mail)
    return None


def addresses_mailed(scheduler: Scheduler, paths: Paths, run: Task) -> set[str]:
    """Return who has had the output of a run that has ended, and with it the news of a failure."""
    addresses = {to.address for to in _recipients(scheduler, run)}
    return addresses if addresses and run.started_at and _body(scheduler.db, paths, run) else set()


def _recipients(scheduler: Scheduler, task: Task) -> list[Recipient]:
    config = scheduler.queues.config
    if not ((job := config.job_of(task)) and job.mail_output):
        return []
    return audience.of_output(config, task.queue, job, task.uid, tasks.spec(scheduler.db, task))


def _body(db: Database, paths: Paths, run: Task) -> str:
    """Return what a run has printed, as text that no terminal obeys."""
    printed, size = bytearray(), batches.size(db, run)
    try:
        for data in _output(db, paths, range(run.id, run.id + min(size, _MOST_MEMBERS) + 1)):
            printed += data
            if len(printed) > _MOST_BYTES:
                break
    except OSError as error:
        printed += f"\n[spoold: its output cannot be read: {error.strerror}]\n".encode()
    if len(printed) > _MOST_BYTES or size > _MOST_MEMBERS:
        printed[_MOST_BYTES:] = f"\n[spoold: for the rest, run: spoold log {run.id}]\n".encode()
    body = printed.decode(errors="backslashreplace").replace("\r\n", "\n")
    return re.sub(r"[^\t\n -~]+", lambda found: text.printable(found[0]), body)


def _output(db: Database, paths: Paths, ids: range) -> Iterator[bytes]:
    """Yield both streams of each task's last attempt, in the order in which they were written."""
    for task_id in ids:
        if task := tasks.get(db, task_id):
            directory = paths.output_of_attempt(task.id, task.attempts)
            for span in reader.read(directory, Cursor(), is_growing=False, timed=False):
                yield span.data
