"""Where the text of a task came from, so that `retry` runs nothing stale unasked."""

import os
import shlex

from spoold.config.file import Config
from spoold.daemon.api.access import Caller
from spoold.errors import Refusal
from spoold.model import launching
from spoold.model.task import State, Task
from spoold.protocol.queries import ListOriginals, OriginalFile, OriginalsPage, Resumable
from spoold.protocol.staleness import digest
from spoold.store import batches, dependencies, tasks
from spoold.store.database import Database
from spoold.store.history import History
from spoold.system.loop import Steps

_PIECE = 500  # tasks looked at for one page


def page(db: Database, caller: Caller, request: ListOriginals) -> Steps[OriginalsPage]:
    """List the files behind the scripts and lines that a retry of these ids would run."""
    history, originals, room = History(db, caller.viewer), [], _PIECE
    for index, asked in enumerate(request.ids):
        top = tasks.get(db, asked)
        if not top or not top.ended_at or not history.sees(top):
            continue  # the retry itself says what is wrong
        first = max(asked, request.after + 1) if index == 0 else asked
        rerun = batches.unsuccessful_between(db, first, asked + batches.size(db, top), room)
        wanted = [t for t in rerun if t.state == State.SKIPPED or not request.only_skipped]
        originals += [found for task in wanted if (found := _original(db, asked, task))]
        room -= len(rerun)
        if not room:
            return OriginalsPage(originals, request.ids[index:], rerun[-1].id)
        yield None  # a script may be large
    return OriginalsPage(originals, [], 0)


def _original(db: Database, asked: int, task: Task) -> OriginalFile | None:
    spec, source, _ = tasks.body(db, task)
    is_of_directory = task.batch and task.kind == "script"
    path = launching.original_of(spec.path, task.name if is_of_directory else None)
    return (
        OriginalFile(asked, task.label, path, task.kind == "line", digest(source)) if path else None
    )


def resumable(db: Database, config: Config, caller: Caller, ids: list[int]) -> Resumable:
    history = History(db, caller.viewer)
    found = [*filter(history.sees, dependencies.resumable(db, ids))]
    changes = (_job_change(db, config, task) for task in found if task.skipped_for == "after")
    return Resumable([task.id for task in found], next(filter(None, changes), None))


def require_current_command(db: Database, config: Config, task: Task) -> None:
    """Refuse the retry of a job's run if the config has that job do something else by now."""
    run = tasks.get(db, task.batch or task.id)
    if run and (change := _job_change(db, config, run)):
        raise Refusal(
            f"{change}. Submit it again with `spoold submit --job {shlex.quote(run.name)}`, "
            f"or run it as it was with: spoold retry --as-submitted {task.id}"
        )


def _job_change(db: Database, config: Config, run: Task) -> str | None:
    """Say how a job differs by now from this run of it. Its options do not count."""
    job = config.jobs.get(run.name)
    if not (job and job.command):
        return None
    queue = config.queue_of(job)
    spec, _, stdin = tasks.body(db, run)
    if spec.is_submitted or spec.context:  # in format 2, only a context tells
        return None
    if run.kind == "command" and spec.argv and spec.argv[-2:-1] == ["-c"]:
        *shell, _, command = spec.argv
        same = {
            "command": command == job.command,
            "stdin": stdin == job.stdin.encode(),
            # The flags of a queue's shell do not count, since 0.2.0 gave it no pipefail.
            "shell": shell == job.shell if job.shell else shell[:1] == queue.command_shell[:1],
        }
    elif run.kind == "batch" and spec.path:
        same = {"command": spec.path == os.path.normpath(job.command)}
    else:
        return None
    same["user"] = run.uid == queue.uid
    changed = [key for key in same if not same[key]]
    return f'job "{job.name}" no longer has the {changed[0]} of {run.label}' if changed else None
