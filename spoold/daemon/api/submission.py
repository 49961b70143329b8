"""Accepting a task or a batch through the socket."""

import json
import os
import time
from collections.abc import Callable
from functools import partial
from itertools import chain

from spoold.config.file import DEFAULT_QUEUE
from spoold.daemon.api import access
from spoold.daemon.api.access import Caller
from spoold.daemon.api.router import answers
from spoold.errors import BadState, NoDaemon, NotAllowed, NotFound, Refusal
from spoold.intake import proposals
from spoold.intake.spools import Spools
from spoold.model import names, options
from spoold.model.task import Context, Kind, Proposal, Spec, Task
from spoold.process import limits
from spoold.protocol.submission import Submit
from spoold.scheduler.core import Scheduler
from spoold.store import submission_keys, tasks
from spoold.store.database import Database, Unavailable
from spoold.store.history import History
from spoold.system.channel import BadMessage
from spoold.system.loop import Steps

MAX_COMMAND = 4 << 20  # twice what exec takes by default, and small enough to pass to a runner
_LONGEST_KEY = 64


class Submission:
    """Answers `submit`: it checks the caller and the work, and hands that to the scheduler."""

    def __init__(self, scheduler: Scheduler, spools: Spools, check: proposals.Check) -> None:
        self._scheduler = scheduler
        self._db = scheduler.db
        self._spools = spools
        self._check = check

    @answers(Submit)
    def _submit(self, caller: Caller, request: Submit) -> Steps[Task]:
        return submit_once(self._scheduler, caller, request, self._examine(caller, request))

    def _examine(self, caller: Caller, request: Submit) -> Steps[Callable[[], Task]]:
        queue = self._scheduler.queues.named(request.queue or DEFAULT_QUEUE)
        own = access.runs_as_submitter(caller, queue)
        if request.as_submitter and not own:
            if caller.uid not in (os.geteuid(), queue.uid):
                raise NotAllowed(f'queue "{queue.name}" would run it as another user.')
            own = True
        uid = caller.uid if own else queue.uid
        task = Task(0, _kind(request), request.name, queue.name, uid, caller.uid, time.time())
        try:
            spec = Spec(
                options.parse([*request.flags]),
                request.file,
                request.argv or None,
                _context(caller, request) if own else None,
                path=request.path,
                real_path=request.real_path,
                caller_is_told=request.caller_is_told,
                is_submitted=True,
                origin=request.origin,
            )
            proposal = Proposal(task, spec, request.source, stdin=request.stdin)
            proposal = yield from proposals.examine(proposal, queue, self._check)
            # What it is to run after may be a file that was dropped a moment ago.
            yield from self._spools.until_needs_are_taken(proposal, caller.viewer)
            needs = proposals.needs(proposal, History(self._db, caller.viewer))
        except (Unavailable, BadState):
            raise
        except Refusal as refusal:
            raise Refusal(f"{request.name} was refused: {refusal}") from None
        if self._scheduler.queues.stopping and proposal.spec.options.get("weight") == 0:
            raise NoDaemon("the daemon is stopping, and a task of weight 0 is not to wait.")
        return partial(self._scheduler.accept, proposal, needs)


def submit_once(
    scheduler: Scheduler, caller: Caller, request: Submit, examining: Steps[Callable[[], Task]]
) -> Steps[Task]:
    """Accept a submission, unless an earlier daemon has, and return its task.

    `examining` checks the submission, and returns the function that stores it in a transaction.
    """
    db, key = scheduler.db, (request.key or "")[:_LONGEST_KEY]
    store: Callable[[], Task]
    if request.is_repeat and (task_id := submission_keys.task_of(db, caller.uid, key)):
        store = partial(_accepted_before, db, task_id)
    else:
        store = yield from examining
    with db.transaction():  # a repeat is synced too: the earlier daemon may have died before that
        task = store()
        if key:
            submission_keys.add(db, caller.uid, key, task.id)
    if task.kind == "batch":  # so that the next command finds all its tasks
        yield partial(scheduler.batches.is_settled, task.id)
    return tasks.get(db, task.id) or task


def _accepted_before(db: Database, task_id: int) -> Task:
    if not (task := tasks.get(db, task_id)):
        raise NotFound(f"it has run as task {task_id}, which has been pruned.")
    return task


def _context(caller: Caller, request: Submit) -> Context:
    identity = caller.identity
    own_limits = limits.of(caller.pid, caller.uid)
    return Context(
        identity.gid, identity.groups, request.cwd, request.env, request.umask, own_limits
    )


def _is_too_long(request: Submit) -> bool:
    """Tell whether it passes MAX_COMMAND as JSON, which is how a runner is given it."""
    texts = [*request.argv, *chain(*request.flags), *request.env, *request.env.values()]
    texts += request.cwd, request.path or "", request.real_path or ""
    return len(json.dumps(texts)) > MAX_COMMAND


def _kind(request: Submit) -> Kind:
    if not names.is_task_name(request.name):
        raise Refusal("a task's name must have 1 to 1,024 characters.")
    if _is_too_long(request):
        limit = f"{MAX_COMMAND >> 20} MiB"
        raise Refusal(f"a task's arguments, options and environment may not pass {limit}.")
    sound = (
        request.cwd.startswith("/")
        and (request.path or "/").startswith("/")
        and 0 <= request.umask <= 0o777
        and all(name and "=" not in name for name in request.env)
    )
    if sound and request.batch and not request.argv:
        return "batch"
    if sound and names.is_file_name(request.file) and not request.argv:
        return "script"
    if sound and request.file is None and not request.batch and request.argv:
        if not request.argv[0]:
            raise Refusal("the command is empty.")
        return "command"
    raise BadMessage("the submission is garbled.")
