"""The journal's line for each event. It never holds a script, an argument or any output."""

from functools import partial

from spoold.model.task import FAILURES, Event
from spoold.reporting import journal, text
from spoold.store.database import Database


def observe(db: Database, event: Event) -> None:
    """Log an event once it is durable."""
    if event.task.kind != "hook":
        db.on_commit(partial(_record, event))


def _record(event: Event) -> None:
    what, task, result, detail = event
    duration, note = (result.duration, result.note) if result else (None, None)
    subject = f"{task.label} in queue {task.queue}"
    took = "" if duration is None else f" after {text.duration(duration)}"
    match what:
        case "accepted":
            remarks = "".join(f"; {remark}" for remark in (detail, task.note) if remark)
            journal.info(f"{subject} accepted{remarks}", task)
        case "started":
            again = f"; attempt {task.attempts}" if task.attempts > 1 else ""
            journal.info(f"{subject} started{again}", task)
        case "deferred":
            journal.warning(f"{subject} ended attempt {task.attempts}{took}: {detail}", task)
        case "ended":
            log = journal.warning if task.state in FAILURES or note else journal.info
            reason = f": {task.reason}" if task.reason else ""
            remark = f"; {note}" if note else ""
            log(f"{subject} ended{took}: {task.state}{reason}{remark}", task)
