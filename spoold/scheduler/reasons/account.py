"""A task whose account PAM refuses waits. scheduler/admission.py sets this hold and lifts it."""

from spoold.config import accounts
from spoold.model.schedule import Wait
from spoold.model.task import Task
from spoold.scheduler.reasons import Hold

CAUSE = "account"


class RefusedAccount(Hold):
    """Keeps a task waiting for as long as its row has this cause."""

    def check(self, task: Task, now: float) -> Wait | None:
        if task.hold != CAUSE:
            return None
        return Wait(CAUSE, f"PAM refuses the account of {accounts.user_name(task.uid)}")
