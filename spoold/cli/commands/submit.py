"""`spoold submit`: queueing work through the socket.

Scripts call it in loops, so what only some uses need is imported where it is used.
"""

import os
import sys
from dataclasses import replace
from typing import Any

import click

from spoold.cli import task_flags
from spoold.cli.flags import path_flags, queue_flag, where
from spoold.cli.telling import tell
from spoold.config import environment
from spoold.errors import Refusal, WrongUsage
from spoold.model.names import is_file_name
from spoold.model.task import State
from spoold.protocol.submission import Submit, submission, submit
from spoold.protocol.transport import Transport
from spoold.reporting.text import size


@click.command("submit", cls=task_flags.TaskCommand)
@click.argument(
    "files", metavar="FILE... | DIR | - | -- COMMAND...", nargs=-1, type=click.Path(readable=False)
)
@queue_flag("The queue to put it in. Also: SPOOLD_QUEUE.")
@click.option("--name", metavar="NAME", help="In place of the file's or the command's name.")
@click.option("--job", metavar="NAME", help="Run this job of the config now.")
@click.option("--wait", is_flag=True, help="Relay its output, and exit with its status.")
@click.option("--stdin", is_flag=True, help="Store all of standard input, and give it to the task.")
@click.option("--json", "as_json", is_flag=True, help="Print the accepted tasks as a JSON array.")
@task_flags.task_flags()
@path_flags
def command(
    files: tuple[str, ...],
    queue: str | None,
    name: str | None,
    job: str | None,
    wait: bool,
    stdin: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Queue scripts, a batch or a command.

    Each id is printed once its task is safely stored; with --wait, only if stderr is a terminal.
    A task runs as you, in this directory and with this environment, unless its queue names a user.
    A directory or a *.tasks file is a batch, and - is a script on stdin.

    \b
    Example:
      spoold submit --timeout 2h --retries 2 -- rsync -a /srv/ backup:/srv/
    """
    argv = click.get_current_context().meta.get("after --", [])
    if job and (files or queue or name or stdin):
        raise WrongUsage("--job takes its work, its name and its queue from the config.")
    if not (files or job) or (argv and len(argv) != len(files)):
        raise WrongUsage("give files, a directory, - for stdin, or -- and a command.")
    if stdin and not argv and "-" in files:
        raise WrongUsage("stdin can hold the script or its input, not both. Put one in a file.")
    if wait and as_json:
        raise WrongUsage("--wait gives stdout to the task. Use --json, and then `spoold wait`.")
    env = environment.original_text()
    base = submission(queue or env.get("SPOOLD_QUEUE") or None, task_flags.given(flags), env)
    base.caller_is_told = wait
    base.stdin = _standard_input() if stdin else b""
    requests: list[Submit]
    if job:
        from spoold.protocol.jobs import SubmitJob

        requests = [SubmitJob(**vars(replace(base, name=job, env={})))]
    elif argv:
        requests = [replace(base, name=name or os.path.basename(argv[0]), argv=argv)]
    else:  # all are read first, so that a mistyped path queues nothing
        requests = _needed_first([_for_path(base, path, name) for path in files])
    transport = Transport(where())
    transport.connect()
    accepted = []
    try:
        for request in requests:
            task = submit(transport, request)
            accepted.append(task)
            if not as_json and (not wait or sys.stderr.isatty()):
                print(task.id, file=sys.stderr if wait else sys.stdout, flush=True)
            if task.state == State.SKIPPED and not wait:
                tell(f"{task.name} is skipped: {task.reason}")
    finally:  # what was accepted before a refusal must be known too
        if as_json:
            from spoold.cli.views import printing
            from spoold.protocol.summary import TaskSummary

            printing.show_json([TaskSummary.of(task, argv or None) for task in accepted])
    return _follow(transport, [task.id for task in accepted]) if wait else 0


def _follow(transport: Transport, ids: list[int]) -> int:
    """Relay the tasks' output, and return the exit status of the first that did not succeed."""
    from spoold.cli import relay, waiting
    from spoold.protocol.remote import Remote

    remote = Remote(transport.paths, transport)
    try:
        outcome = relay.follow(remote, ids, attempt=1)
    except KeyboardInterrupt:
        tell(f"it goes on. To end it: spoold cancel {' '.join(map(str, ids))}")
        raise
    waiting.conclude(remote, outcome)
    return waiting.exit_status(outcome.unsuccessful[0]) if outcome.ids else 0


def _standard_input() -> bytes:
    from spoold.model import script

    if len(content := sys.stdin.buffer.read(script.MAX_SIZE + 1)) > script.MAX_SIZE:
        limit = size(script.MAX_SIZE)
        raise Refusal(f"the standard input is larger than {limit}. Have the task read a file.")
    return content


def _for_path(base: Submit, path: str, name: str | None) -> Submit:
    from spoold.intake import sources

    if path != "-" and not os.path.lexists(path):
        raise Refusal(f"{path}: No such file. To submit a command and its arguments, put -- first.")
    source = sources.read(path, tell, name)
    # A script on stdin has no extension to go by, unless its name gives it one.
    keeps_name = path != "-" or (is_file_name(source.name) and source.name.endswith((".sh", ".py")))
    file = source.name if keeps_name else "stdin"
    request = replace(base, name=name or source.name, file=file, batch=source.is_batch)
    return replace(request, path=source.path, real_path=source.real_path, source=source.content)


def _needed_first(requests: list[Submit]) -> list[Submit]:
    from spoold.model import batch, ordering

    def after(request: Submit) -> list[str]:
        try:
            return [*batch.header(request.source).get("after", ())]
        except Refusal:  # the daemon will report the bad header
            return []

    order = ordering.needed_first([each.name for each in requests], [*map(after, requests)])
    return [requests[position] for position in order]
