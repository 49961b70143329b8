import os
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

import click

from spoold.cli import sources, task_flags
from spoold.cli.flags import path_flags, queue_flag, where
from spoold.cli.session import Session
from spoold.config import environment
from spoold.errors import Refusal, WrongUsage
from spoold.model import batch
from spoold.model.names import among, is_file_name
from spoold.protocol.commands import Submit
from spoold.protocol.remote import submission
from spoold.text import printable


@click.command("submit", cls=task_flags.Command)
@click.argument(
    "files", metavar="FILE... | DIR | - | -- COMMAND...", nargs=-1, type=click.Path(readable=False)
)
@queue_flag("The queue to put it in. Also: SPOOLD_QUEUE.")
@click.option("--name", metavar="NAME", help="In place of the file's or the command's name.")
@click.option("--wait", is_flag=True, help="Relay its output, and fail if it does.")
@task_flags.task_flags()
@path_flags
def command(
    files: tuple[str, ...], queue: str | None, name: str | None, wait: bool, **flags: Any
) -> int:
    """Queue scripts, a batch or a command.

    Each id is printed once its task is safely stored; with --wait, on stderr. A task runs as you,
    in this directory and with this environment, unless its queue names a user. A directory or a
    *.tasks file is a batch, and - is a script on stdin.

    \b
    Example:
      spoold submit --timeout 2h --retries 2 -- rsync -a /srv/ backup:/srv/
    """
    argv = click.get_current_context().meta.get("after --", [])
    if not files or (argv and len(argv) != len(files)):
        raise WrongUsage("give files, a directory, - for stdin, or -- and a command.")
    env = {os.fsdecode(k): os.fsdecode(v) for k, v in environment.original().items()}
    base = submission(queue or env.get("SPOOLD_QUEUE") or None, task_flags.given(flags), env)
    base.caller_is_told = wait
    if argv:
        requests = [replace(base, name=name or os.path.basename(argv[0]), argv=argv)]
    else:  # all are read first, so that a mistyped path queues nothing
        requests = _in_order([_for_path(base, path, name) for path in files])
    session = Session(where(), needs_daemon=True)
    ids = []
    for request in requests:
        answer = session.submit(request)
        ids.append(answer.id)
        print(answer.id, file=sys.stderr if wait else sys.stdout, flush=True)
        if answer.state == "skipped" and not wait:
            note = f"spoold: {request.name} is skipped: {answer.reason}"
            print(printable(note), file=sys.stderr)
    if not wait:
        return 0
    from spoold.cli import relay, waiting

    try:
        return waiting.conclude(session, relay.follow(session, ids, attempt=1))
    except KeyboardInterrupt:
        print(
            f"spoold: it goes on. To end it: spoold cancel {' '.join(map(str, ids))}",
            file=sys.stderr,
        )
        raise


def _for_path(base: Submit, path: str, name: str | None) -> Submit:
    if path != "-" and not os.path.lexists(path):
        raise Refusal(f"{path}: No such file. To submit a command and its arguments, put -- first.")
    source = sources.read(path, name)
    # A script on stdin has no extension to go by, unless its name gives it one.
    keeps_name = path != "-" or (is_file_name(source.name) and source.name.endswith((".sh", ".py")))
    file = source.name if keeps_name else "stdin"
    request = replace(base, name=name or source.name, file=file, batch=source.is_batch)
    return replace(
        request, path=None if path == "-" else os.path.abspath(path), source=source.content
    )


def _in_order(requests: list[Submit]) -> list[Submit]:
    """A script goes after those that its `after` names, lest it mean their older namesakes."""
    if len(requests) == 1:
        return requests
    positions = {request.name: index for index, request in enumerate(requests)}
    ordered: dict[int, None] = {}
    seen = set()
    stack = list(reversed(range(len(requests))))
    while stack:
        if (index := stack[-1]) in seen:
            ordered[stack.pop()] = None
            continue
        seen.add(index)
        with suppress(Refusal):  # the daemon words it
            for pattern in batch.header(requests[index].source).get("after", ()):
                stack += [
                    positions[n] for n in among(pattern, positions) if positions[n] not in seen
                ]
    return [requests[index] for index in ordered]
