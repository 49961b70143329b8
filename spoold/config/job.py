"""A job: a name that recurs, as a [jobs.NAME] table describes it."""

from dataclasses import dataclass, field, replace
from typing import Any

from spoold.config import accounts, keys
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
        "When it runs, in local time: cron's five fields, or @hourly, @daily and so on.",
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
    owner_name: str | None = key(
        None,
        values.word,
        "Whose tasks of its name count, beside root's.",
        "the queue's user",
        name="owner",
    )

    owner: int | None = None
    fault: str | None = None  # its owner does not exist
    alerts: dict[str, Any] = field(default_factory=dict)  # the keys that outrank its queue's
    options: Settings = field(default_factory=dict)

    def with_owner(self) -> "Job":
        """Look its owner up again. If that user is missing, it has a fault."""
        try:
            owner = None if self.owner_name is None else accounts.user_id(self.owner_name)
        except values.BadValue as error:
            return replace(self, owner=None, fault=f"its owner {error}.")
        return replace(self, owner=owner, fault=None)
