"""A job: a name that recurs, as a [jobs.NAME] table describes it."""

from dataclasses import dataclass, field, replace
from datetime import tzinfo
from math import inf
from typing import Any

from spoold.config import accounts, confinement, keys
from spoold.config.keys import key
from spoold.model import cron, values
from spoold.model.cron import Schedule
from spoold.model.options import Settings


@dataclass(frozen=True)
class Job:
    """A job as it is configured."""

    name: str
    command: str | None = key(
        None,
        keys.job_command,
        "A shell command, or the absolute path of a .tasks file or a directory.",
    )
    schedule: Schedule | None = key(
        None,
        cron.parse,
        "When it runs: cron's five fields, or @daily, @reboot and so on; one or a list.",
    )
    timezone: tzinfo | None = key(
        None, cron.parse_zone, 'The zone of its schedule, such as "Europe/Berlin".', "the host's"
    )
    jitter: float = key(
        0, values.duration, "It is due later by a part of this span that is fixed for each host."
    )
    catch_up: float | None = key(
        None, values.duration, "Skip a due time that was missed by more than this.", "no limit"
    )
    expect: float = key(
        0, values.duration, "Alert if no run has succeeded for this long; 0: never."
    )
    queue: str = key(
        "default", values.word, "The queue in which the command runs, as a drop would.", "default"
    )
    log_output: bool | None = key(
        None, values.switch, "Copy each line that it prints to the daemon's log.", "the queue's"
    )
    user_name: str | None = key(
        None,
        values.word,
        "Whom it runs as. Only root and that user may start or retry it.",
        "the queue's",
        name="user",
    )
    systemd: list[str] = key(
        list,
        confinement.properties,
        "Properties of a service for its command, added to its queue's. "
        "Only root and its user may then start or retry it.",
    )
    shell: list[str] | None = key(
        None, keys.command, "What runs its command, with -c and no pipefail.", "the queue's"
    )
    stdin: str = key("", keys.text, "The text that its command reads on standard input.")
    inherit: bool = key(
        True,
        values.switch,
        "false: it takes no task option from its queue or the top, and no locale from the daemon.",
        "true",
    )
    mail_output: bool = key(
        False, values.switch, "Mail whatever a run prints, also after a success.", "false"
    )
    owner_name: str | None = key(
        None,
        values.word,
        "Whose tasks of its name count, beside root's.",
        "the user that it runs as",
        name="owner",
    )

    user: int | None = None
    owner: int | None = None
    fault: str | None = None  # its user or its owner does not exist
    alerts: dict[str, Any] = field(default_factory=dict)  # the keys that outrank its queue's
    options: Settings = field(default_factory=dict)

    @property
    def is_restricted(self) -> bool:
        """Tell whether it has rights beyond its queue's, which the queue's group must not get."""
        return self.user_name is not None or bool(self.systemd)

    @property
    def may_overlap(self) -> bool:
        """Tell whether its own table says `unique = false`. Its queue's does not count."""
        return self.options.get("unique") is False

    def overdue_at(self, since: float, now: float) -> float:
        """Return when it is overdue, if no run succeeds after `since`, or when to ask again.

        If no run is due within `expect`, that counts from the next due time. The schedule is asked
        only once it matters, since there may be thousands of jobs.
        """
        deadline = since + self.expect if self.expect else inf
        if now < deadline or not self.schedule:
            return deadline
        due = self.schedule.after(since)
        return due + self.expect if deadline < due < inf else deadline

    def with_owner(self) -> "Job":
        """Look its user and its owner up again. If either is missing, it has a fault."""
        try:
            user = None if self.user_name is None else accounts.user_id(self.user_name)
        except values.BadValue as error:
            return replace(self, user=None, owner=None, fault=f"its user {error}.")
        try:
            owner = user if self.owner_name is None else accounts.user_id(self.owner_name)
        except values.BadValue as error:
            return replace(self, user=user, owner=None, fault=f"its owner {error}.")
        return replace(self, user=user, owner=owner, fault=None)
