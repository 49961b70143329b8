"""A job: a name that recurs, as a [jobs.NAME] table describes it."""

from dataclasses import dataclass, field, replace
from typing import Any

from spoold.config import accounts
from spoold.model import values
from spoold.model.cron import Schedule
from spoold.model.options import Settings


@dataclass(frozen=True)
class Job:
    """A job as it is configured. keys.py says what each key means."""

    name: str
    queue: str
    command: str | None = None
    schedule: Schedule | None = None
    expect: float = 0
    owner_name: str | None = None  # as the config spells it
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
