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
from spoold.store.history import History
from spoold.store.letters import Letter

IN_FULL = 20  # so many reports does a digest quote
LISTED = 200  # and so many does it name

_LINES = 20
_MOST_MEMBERS = 10
_LONGEST_SUBJECT = 200


def subject(task: Task) -> str:
    return text.printable(f"{task.label} {task.state}")


def of_task(task: Task, history: History, paths: Paths) -> Letter:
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
            lines += _last_words(member, paths)
    else:
        for attempt in history.attempts(task)[-_LINES:]:
            took = f"{attempt.state} after {text.duration(attempt.duration or 0)}"
            parts = f"Attempt {attempt.number}", took, attempt.reason, attempt.note
            lines.append(": ".join(filter(None, parts)))
        lines += _last_words(task, paths)
    lines += ["", f"More: spoold show {task.id}; spoold log {task.id}"]
    if task.state in RETRIED:
        lines.append(f"To run again what did not succeed: spoold retry {task.id}")
    return Letter(subject(task), _as_text(lines))


def of_alarm(alarm: Alarm) -> Letter:
    lines = [f"{alarm.subject} on {os.uname().nodename}: {alarm.message}"]
    lines += ["", f"More: spoold {'jobs' if alarm.job else 'status'}"]
    return Letter(text.printable(f"{alarm.subject}: {alarm.message}"), _as_text(lines))


def digest(first: list[Letter], total: int) -> Letter:
    """Join the first of so many letters into one."""
    if total == 1:
        return first[0]
    lines = [f"{total:,} alerts from {os.uname().nodename}:", ""]
    lines += [f"    {letter.subject}" for letter in first]
    if total > len(first):
        lines += [f"    and {total - len(first):,} more. See: spoold list --state failed"]
    reports = [_as_text(lines), *(letter.report for letter in first[:IN_FULL] if letter.report)]
    return Letter(f"{total:,} alerts: {first[0].subject}, ...", f"\n{'-' * 72}\n".join(reports))


def as_mail(letter: Letter, sender: str, address: str) -> bytes:
    """Return the message that sendmail reads."""
    from email import policy, utils  # slow to import, and most daemons never send mail
    from email.message import EmailMessage

    # The body's lines may be as long as SMTP allows before it is encoded.
    message = EmailMessage(policy.default.clone(max_line_length=998))
    message.set_content(letter.report)
    message["From"] = utils.formataddr(("spoold", sender if sender.isascii() else "root"))
    message["To"] = address
    # "=?" would begin an encoded word, which can spell a line break.
    title = letter.subject[:_LONGEST_SUBJECT].replace("=?", r"=\x3f")
    message["Subject"] = f"spoold@{os.uname().nodename.partition('.')[0]}: {title}"
    message["Date"] = utils.formatdate(localtime=True)
    message["Auto-Submitted"] = "auto-generated"
    return message.as_bytes(policy=message.policy if title.isascii() else policy.default)


def last_lines(directory: str, stream: str, number: int) -> list[str]:
    """Return the end of some output. If that cannot be read, the alert must still go out."""
    try:
        return tail(directory, stream, number)
    except OSError as error:
        return [f"(it cannot be read: {error.strerror})"]


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %z", time.localtime(seconds))


def _as_text(lines: list[str]) -> str:
    return "".join(f"{text.printable(line.expandtabs())}\n" for line in lines)


def _last_words(task: Task, paths: Paths) -> list[str]:
    directory = paths.output_of_attempt(task.id, task.attempts)
    for stream in ("stderr", "stdout"):
        if tail := last_lines(directory, stream, _LINES):
            return [f"The end of its {stream}:", *(f"    {line}" for line in tail)]
    return []
