"""The requests that list jobs and run one."""

from collections.abc import Callable
from functools import partial

from spoold.daemon.api import access
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import answers
from spoold.daemon.api.submission import submit_once
from spoold.errors import BadConfig, NotAllowed, NotFound, Refusal
from spoold.jobs import status
from spoold.jobs.calendar import Calendar
from spoold.model import options
from spoold.model.task import Task
from spoold.protocol.jobs import DueTimes, JobList, ListDueTimes, ListJobs, SubmitJob
from spoold.reporting import text
from spoold.scheduler.core import Scheduler
from spoold.system.loop import Steps


class JobReports:
    """Answers `spoold jobs`, with a daemon or without."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._db = scheduler.db
        self._queues = scheduler.queues

    @answers(ListJobs)
    def _list(self, caller: Caller, request: ListJobs) -> Steps[JobList]:
        return status.listing(self._db, self._queues.config, caller.viewer)

    @answers(ListDueTimes)
    def _list_due_times(self, caller: Caller, request: ListDueTimes) -> Steps[DueTimes]:
        return status.due_within(self._db, self._queues.config, caller.viewer, request.span)


class JobSubmission:
    """Answers `spoold submit --job`."""

    def __init__(self, scheduler: Scheduler, calendar: Calendar) -> None:
        self._scheduler = scheduler
        self._db = scheduler.db
        self._calendar = calendar

    @answers(SubmitJob)
    def _submit(self, caller: Caller, request: SubmitJob) -> Steps[Task]:
        return submit_once(self._scheduler, caller, request, self._examine(caller, request))

    def _examine(self, caller: Caller, request: SubmitJob) -> Steps[Callable[[], Task]]:
        config = self._scheduler.queues.config
        if not (job := config.jobs.get(request.name)):
            known = [each.name for each in status.configured(self._db, config, caller.viewer)]
            hint = text.suggestion(request.name, known) if known else "Add it to the config."
            reload = "A new job counts once you have run: spoold reload"
            raise NotFound(f'there is no job "{request.name[:60]}". {hint} {reload}')
        queue = config.queue_of(job)
        access.require_may_start(caller, job, queue.uid)
        if not access.may_drop(caller, queue):
            raise NotAllowed(f'job "{job.name}" runs as another user. Use sudo.')
        # With `priority` or `weight`, a job's user would get ahead in a queue that is not theirs.
        if request.flags and not access.may_submit(caller, config.queues[job.queue]):
            raise NotAllowed(f'only users of queue "{job.queue}" may add options. Leave them out.')
        if job.user_name and job.user is None:
            raise BadConfig(f'job "{job.name}" cannot run: {job.fault}')
        access.runs_as_submitter(caller, queue)  # which refuses a queue that is out of service
        if not job.command:
            raise Refusal(f'job "{job.name}" is only watched: it has no "command" to run.')
        try:
            flags = options.parse([*request.flags])
            proposal = yield from self._calendar.propose(job, caller.uid, flags)
        except Refusal as refusal:
            raise Refusal(f"{job.name} was refused: {refusal}") from None
        spec = proposal.spec._replace(caller_is_told=request.caller_is_told)
        return partial(self._calendar.accept, job, proposal._replace(spec=spec))
