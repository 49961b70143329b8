"""Checking what was dropped or submitted, so that it is accepted whole or not at all."""

from collections.abc import Callable

from spoold.config.file import Queue
from spoold.errors import Refusal
from spoold.model import batch, launching, options, own_path, script
from spoold.model.names import is_glob
from spoold.model.options import Settings
from spoold.model.task import Proposal
from spoold.store.history import History
from spoold.system.loop import Steps

# Raises a Refusal if the queue's back end cannot honour the options.
Check = Callable[[Queue, Settings], None]

MAX_AFTER_GLOBS = 10

_PIECE = 2000


def examine(proposal: Proposal, queue: Queue, check: Check) -> Steps[Proposal]:
    """Check a proposal, and return it with the config's and the header's options under its own."""
    task, spec, source = proposal[:3]
    header: Settings = {}
    if task.kind == "batch":
        header = batch.header(source)
    elif spec.file:
        text = script.tidy(source)
        script.interpreter(spec.file, text, queue.shell)
        header = script.header(text)
    if (spec.file or task.kind == "batch") and (remark := batch.late_header(source)):
        task = task._replace(note="; ".join(filter(None, (task.note, remark))))
    settings = options.merge(queue.options, header, spec.options)
    check(queue, settings)
    options.require_limits(settings)
    if sum(map(is_glob, settings.get("after", ()))) > MAX_AFTER_GLOBS:
        raise Refusal(f"after may have {MAX_AFTER_GLOBS} globs. Name the other tasks in full.")
    if task.kind != "batch":
        has_original = launching.original_of(spec.path, None)
        if spec.file and not has_original and not settings.get("standalone"):
            own_path.require_standalone(text)
        return proposal._replace(task=task, spec=spec._replace(options=settings))
    total = 0
    for total, member in enumerate(batch.members(task.name, source), 1):
        if own := batch.member_header(member):
            merged = options.merge(queue.options, header, own, spec.options)
            check(queue, merged)
            options.require_limits(merged)
        if not total % _PIECE:
            yield None
    spec = spec._replace(options=settings, flags=spec.options)
    return proposal._replace(task=task, spec=spec, total=total)


def needs(proposal: Proposal, history: History) -> list[int]:
    """Return the ids of the tasks that a proposal is to run after."""
    ids = []
    for pattern in proposal.spec.options.get("after", ()):
        if not (found := history.matching(pattern)):
            raise Refusal(f'it is to run after "{pattern}", and there is no such task.')
        ids += [task.id for task in found]
    return ids
