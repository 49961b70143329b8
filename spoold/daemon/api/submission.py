"""Accepting a task or a batch through the socket."""

import json
import time

from spoold.channel import BadMessage
from spoold.config.file import DEFAULT_QUEUE
from spoold.daemon.api import access
from spoold.daemon.api.access import Caller
from spoold.daemon.api.server import Answering
from spoold.daemon.parts import Parts
from spoold.errors import BadState, Refusal
from spoold.intake import proposals
from spoold.model import names, options
from spoold.model.task import Context, Kind, Spec, Task
from spoold.protocol.messages import Submit
from spoold.store import batches, tasks
from spoold.store.database import Unavailable
from spoold.store.history import History
from spoold.store.ledger import Proposal

MAX_COMMAND = 4 << 20  # twice what exec takes by default, and small enough to pass to a runner


def submit(parts: Parts, caller: Caller, request: Submit, source: bytes) -> Answering:
    queue = parts.queues.named(request.queue or DEFAULT_QUEUE)
    own = access.runs_as_submitter(caller, queue)
    kind = _kind(request)
    identity = caller.identity
    context = Context(identity.gid, identity.groups, request.cwd, request.env, request.umask)
    uid = caller.uid if own else queue.uid
    task = Task(0, kind, request.name, queue.name, uid, caller.uid, time.time())
    history = History(parts.db, caller.viewer)
    try:
        flags = options.parse([*request.flags])
        spec = Spec(flags, request.file, request.argv or None, context if own else None)
        proposal = yield from proposals.examine(Proposal(task, spec, source), queue, parts.check)
        # What it is to run after may be a file that was dropped a moment ago.
        drops = parts.spools.pending(proposal.spec.options.get("after", ()), caller.viewer)
        while drops := [drop for drop in drops if drop.is_pending]:
            yield lambda: not drops[-1].is_pending
        needs = proposals.needs(proposal, history)
    except (Unavailable, BadState):
        raise
    except Refusal as refusal:
        raise Refusal(f"{request.name} was refused: {refusal}") from None
    with parts.db.transaction():
        task = parts.ledger.accept(proposal, needs)
    if kind == "batch":  # so that the next command finds all its tasks
        yield lambda: batches.is_settled(parts.db, task.id)
    task = tasks.get(parts.db, task.id) or task
    return {"id": task.id, "state": task.state, "reason": task.reason}


def _kind(request: Submit) -> Kind:
    if not names.is_task_name(request.name):
        raise Refusal("a task's name must have 1 to 1,024 characters.")
    if len(json.dumps(request)) > MAX_COMMAND:
        limit = f"{MAX_COMMAND >> 20} MiB"
        raise Refusal(f"a task's arguments, options and environment may not pass {limit}.")
    sound = (
        request.cwd.startswith("/")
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
