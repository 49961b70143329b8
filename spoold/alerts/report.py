"""The wording of alerts. Names, commands and output are spelt so that they stay text."""

import os
import time

from spoold.config import accounts
from spoold.config.paths import Paths
from spoold.model.task import RETRIED, Task
from spoold.output.stream import tail
from spoold.reporting import text
from spoold.reporting.health import Alarm
from spoold.store import batches
from spoold.store.alerts import Message
from spoold.store.history import History

IN_FULL = 20  # a digest quotes this many reports
LISTED = 200  # and gives the subjects of this many

_LINES = 20
_MOST_MEMBERS = 10


def subject(task: Task) -> str:
    return text.printable(f"{task.label} {task.state}")


def of_task(task: Task, history: History, paths: Paths) -> Message:
    """Report how a task or a batch has ended."""
    lines = [f"{task.label} in queue {task.queue} on {os.uname().nodename}: {task.state}"]
    facts = {
        "Reason": task.reason,
        "Command": history.summary(task).command_line,
        "User": accounts.user_name(task.uid),
        "Accepted": _moment(task.accepted_at),
        "Ended": task.ended_at and _moment(task.ended_at),
        "Note": task.note,
    }
    lines += [f"{f'{name}:':10}{value}" for name, value in facts.items() if value]
    if task.kind == "batch":
        for member in batches.unsuccessful(history.db, task.id, _MOST_MEMBERS):
            lines += ["", f"{member.label}: {member.state}: {member.reason}"]
            if command := history.summary(member).command_line:
                lines.append(f"Command: {command}")
            lines += output_tail(paths.output_of_attempt(member.id, member.attempts))
    else:
        for attempt in history.attempts(task)[-_LINES:]:
            took = f"{attempt.state} after {text.duration(attempt.duration or 0)}"
            parts = f"Attempt {attempt.number}", took, attempt.reason, attempt.note
            lines.append(": ".join(filter(None, parts)))
        lines += output_tail(paths.output_of_attempt(task.id, task.attempts))
    lines += ["", f"More: spoold show {task.id}; spoold log {task.id}"]
    if task.state in RETRIED:
        lines.append(f"To run again what did not succeed: spoold retry {task.id}")
    return Message(subject(task), _as_text(lines))


def in_streak(message: Message, failures: int) -> Message:
    """Add to a failure's report how long its streak is, and what mail will follow."""
    count = f"Failures since its last success: {failures:,}."
    footer = f"\n{count} Further ones are mailed once a day, until it succeeds.\n"
    title = message.subject if failures == 1 else f"{message.subject} again"
    return Message(title, message.body and message.body + footer)


def of_recovery(message: Message, failures: int) -> Message:
    return message._replace(subject=f"{message.subject} after {text.count(failures, 'failure')}")


def of_alarm(alarm: Alarm) -> Message:
    lines = [f"{alarm.subject} on {os.uname().nodename}: {alarm.message}"]
    lines += ["", f"More: spoold {'jobs' if alarm.job else 'status'}"]
    return Message(text.printable(f"{alarm.subject}: {alarm.message}"), _as_text(lines))


def stand_in(alarm: Alarm) -> Task:
    """Return a trouble in the form of a task, from which its hook gets its `variables`."""
    name = alarm.job or alarm.subject
    return Task(0, "hook", name, alarm.queue, 0, 0, 0, alarm.state, alarm.message)


def digest(first: list[Message], total: int) -> Message:
    """Join messages into one. They are the first of `total`, and the others are only counted."""
    if total == 1:
        return first[0]
    lines = [f"{total:,} alerts from {os.uname().nodename}:", ""]
    lines += [f"    {message.subject}" for message in first]
    if total > len(first):
        lines += [f"    and {total - len(first):,} more. See: spoold list --state failed"]
    if total > sum(bool(message.body) for message in first[:IN_FULL]):
        lines += ["", "Not all are quoted below. For the others: spoold show ID; spoold log ID"]
    reports = [_as_text(lines), *(each.body for each in first[:IN_FULL] if each.body)]
    return Message(f"{total:,} alerts: {first[0].subject}, ...", f"\n{'-' * 72}\n".join(reports))


def variables(task: Task) -> dict[str, str]:
    """Return the environment of a hook about a task. Hooks put these into a mail's subject."""
    return {
        "SPOOLD_TASK_ID": str(task.id or ""),
        "SPOOLD_TASK_NAME": text.printable(task.name),
        "SPOOLD_QUEUE": task.queue,
        "SPOOLD_ATTEMPT": str(task.attempts),
        "SPOOLD_STATE": task.state,
        "SPOOLD_REASON": text.printable(task.reason or ""),
        "SPOOLD_EXIT_CODE": "" if task.exit_code is None else str(task.exit_code),
    }


def last_lines(directory: str, stream: str, number: int) -> list[str]:
    """Return the end of some output. If that cannot be read, the alert must still go out."""
    try:
        return tail(directory, stream, number)
    except OSError as error:
        return [f"(it cannot be read: {error.strerror})"]


def output_tail(directory: str) -> list[str]:
    """Quote the end of an attempt's output. There are no lines if it has printed nothing."""
    for stream in ("stderr", "stdout"):
        if tail := last_lines(directory, stream, _LINES):
            return [f"The end of its {stream}:", *(f"    {line}" for line in tail)]
    return []


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %z", time.localtime(seconds))


def _as_text(lines: list[str]) -> str:
    return "".join(f"{text.printable(line.expandtabs())}\n" for line in lines)
