"""Where the text of a task came from, so that `retry` runs nothing stale unasked."""

import os
import shlex

from spoold.config.file import Config
from spoold.daemon.api.access import Caller
from spoold.errors import Refusal
from spoold.model import launching
from spoold.model.task import Task
from spoold.protocol.queries import ListOriginals, OriginalFile, OriginalsPage
from spoold.protocol.staleness import digest
from spoold.store import batches, tasks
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
        originals += [found for task in rerun if (found := _original(db, asked, task))]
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


def require_current_command(db: Database, config: Config, task: Task) -> None:
    """Refuse the retry of a job's run if the config has another command for that job by now."""
    run = tasks.get(db, task.batch or task.id)
    job = config.jobs.get(run.name) if run else None
    if not (run and job and job.command and config.job_of(run)):
        return
    spec = tasks.spec(db, run)
    if spec.is_submitted or spec.context:  # in format 2, only a context tells
        return
    if run.kind == "command" and spec.argv:
        is_stale = spec.argv[-2:-1] == ["-c"] and spec.argv[-1] != job.command
    else:
        is_stale = run.kind == "batch" and spec.path not in (None, os.path.normpath(job.command))
    if is_stale:
        raise Refusal(
            f'job "{job.name}" no longer has the command of {run.label}. Submit it again with '
            f"`spoold submit --job {shlex.quote(job.name)}`, or run the old command with: "
            f"spoold retry --as-submitted {task.id}"
        )
