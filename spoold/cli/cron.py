"""`spoold-cron -c LINE`: the shell of a crontab whose lines are to be tasks.

Cron mails whatever its shell prints. So this prints only the task's output, unless something
happens that could not have happened under cron alone.
"""

import subprocess
import sys
from contextlib import suppress

from spoold.cli import relay, waiting
from spoold.config import environment, paths
from spoold.errors import NoAnswer, Refusal, WrongUsage
from spoold.jobs import cron_line
from spoold.model import options
from spoold.model.task import State, Task
from spoold.protocol.remote import Remote
from spoold.protocol.submission import Submit, checked_flags, submission, submit
from spoold.reporting.text import printable
from spoold.system import kernel

_USAGE = "spoold-cron -c LINE. Cron calls it so, if a crontab has SHELL=/usr/bin/spoold-cron."


def main(arguments: list[str]) -> int:
    if arguments in (["-h"], ["--help"]):
        print(f"Usage: {_USAGE}")
        return 0
    if len(arguments) < 2 or arguments[0] != "-c":
        raise WrongUsage(f"usage: {_USAGE}")
    kernel.hide_arguments(b"spoold-cron")  # a script may count its own runs in `ps`
    env = environment.original_text()
    argv = [cron_line.real_shell(env), *arguments]
    if cron_line.is_spoold_cron(argv[0]):
        raise WrongUsage("SPOOLD_SHELL is spoold-cron itself. Name a real shell, as /bin/bash.")
    if cron_line.is_spoold_cron(env.get("SHELL", "")):
        env["SHELL"] = argv[0]  # `flock -c` and its like run $SHELL
    stdin = None if sys.stdin.isatty() else sys.stdin.buffer.read()
    try:
        request = _request(argv, env, stdin or b"")
        remote = Remote(paths.find())
        task = submit(remote.transport, request)
    except NoAnswer:
        raise
    except (Refusal, OSError) as why:
        _say(f"running the line itself, since no daemon took it: {why}")
        status = subprocess.run(argv, env=env, input=stdin, close_fds=False).returncode
        return status if status >= 0 else 128 - status
    unsuccessful = relay.follow(remote, [task.id], attempt=1).unsuccessful
    return _conclude(unsuccessful[0]) if unsuccessful else 0


def _request(argv: list[str], env: dict[str, str], stdin: bytes) -> Submit:
    line = argv[2]
    pairs = cron_line.settings(line)
    own = {name: value for name, value in pairs if name in ("name", "queue")}
    flags = [(name, value) for name, value in pairs if name not in own]
    queue = own.get("queue") or env.get("SPOOLD_QUEUE")
    if not queue and "weight" not in options.parse([*flags]):
        flags.append(("weight", "0"))
    request = submission(queue or None, checked_flags(flags), env)
    request.name = own.get("name") or cron_line.default_name(line, stdin, env)
    request.argv, request.stdin = argv, stdin
    request.caller_is_told = True
    if env.get("MAILTO") != "":
        request.origin = "commented cron line" if pairs else "cron line"
    request.as_submitter = not queue
    return request


def _conclude(task: Task) -> int:
    """Return a task's exit status. If spoold ended the task, say why, so that cron mails it."""
    ended_by_itself = task.state == State.FAILED and (task.exit_code or task.signal)
    if not ended_by_itself and task.skipped_for != "unique":  # which is as quiet as `flock -n`
        _say(f"{task.label} {task.state}: {task.reason}")
    return waiting.exit_status(task)


def _say(line: str) -> None:
    with suppress(OSError):
        print(f"spoold-cron: {printable(line)}", file=sys.stderr, flush=True)
