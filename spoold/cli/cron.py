"""`spoold-cron -c LINE`: the shell of a crontab whose lines are to be tasks.

Cron mails whatever its shell prints. So this prints only the task's output, unless something
happens that could not have happened under cron alone.
"""

import hashlib
import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from itertools import groupby

from spoold.cli import relay, waiting
from spoold.cli.session import Session
from spoold.config import environment, paths
from spoold.errors import NoAnswer, Refusal, WrongUsage
from spoold.model import options, script
from spoold.model.task import State, Task
from spoold.protocol.commands import Submit
from spoold.protocol.remote import checked_flags, submission
from spoold.text import printable

_SHELL = "/bin/sh"
_USAGE = "spoold-cron -c LINE. Cron calls it so, if a crontab has SHELL=/usr/bin/spoold-cron."
_COMMENT = re.compile(rf"(?<![^\s;&]){script.HEADER_MARK}(?=(.*)\Z)", re.IGNORECASE)
# Commands that only prepare for a line's work, and words that stand before its program.
_PREPARATION = re.compile(r"cd|test|\[|sleep|\.|source|export|umask|ulimit|set|command|mkdir")
_PREFIX = re.compile(
    r"-.*|\w+=.*|[\d.]+[smhd]?|[!{}]|if|then|else|fi|exec|env|nice|ionice|nohup|setsid|timeout|time"
    r"|chronic|flock|(ba|da)?sh|perl|ruby|node|(php|python)[\d.]*"
)


def main(arguments: list[str]) -> int:
    if arguments in (["-h"], ["--help"]):
        print(f"Usage: {_USAGE}")
        return 0
    if len(arguments) < 2 or arguments[0] != "-c":
        raise WrongUsage(f"usage: {_USAGE}")
    argv = [_SHELL, *arguments]
    env = environment.original_text()
    if os.path.basename(env.get("SHELL", "")) == "spoold-cron":
        env["SHELL"] = _SHELL  # `flock -c` and its like run $SHELL
    stdin = None
    try:
        request = _request(argv, env)
        session = Session(paths.find(), needs_daemon=True)
        if not sys.stdin.isatty():
            request.stdin = stdin = sys.stdin.buffer.read()
        task = session.submit(request)
    except NoAnswer:
        raise
    except (Refusal, OSError) as why:
        _say(f"running the line itself, since no daemon took it: {why}")
        status = subprocess.run(argv, env=env, input=stdin, close_fds=False).returncode
        return status if status >= 0 else 128 - status
    unsuccessful = relay.follow(session, [task.id], attempt=1).unsuccessful
    return _conclude(unsuccessful[0]) if unsuccessful else 0


def name_of(line: str) -> str:
    """Return the name of the program that a line is there to run. An argument may be a secret."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
    lexer.whitespace_split = True
    with suppress(ValueError):
        for is_operator, group in groupby(lexer, lambda word: not word.strip(";&|()")):
            words = iter(() if is_operator else group)
            has_lock_file = False
            for word in words:
                name = word if "=" in word else os.path.basename(word.partition(" ")[0])
                if _PREFIX.fullmatch(name):
                    has_lock_file |= name == "flock"
                elif has_lock_file:
                    has_lock_file = False
                elif re.fullmatch(r"\w[\w.+@-]{0,254}", name) and not _PREPARATION.fullmatch(name):
                    return name
                else:
                    break
    return "sh"


def _request(argv: list[str], env: dict[str, str]) -> Submit:
    line = argv[2]
    pairs = [(name, "true" if value is True else str(value)) for name, value in _settings(line)]
    own = {name: value for name, value in pairs if name in ("name", "queue")}
    flags = [(name, value) for name, value in pairs if name not in own]
    given = options.parse([*flags])
    name, queue = own.get("name") or name_of(line), own.get("queue") or env.get("SPOOLD_QUEUE")
    if not queue and "weight" not in given:
        flags.append(("weight", "0"))
    if given.get("unique") is True and "name" not in own:  # other lines may run the same program
        key = f"{name} {hashlib.sha256(os.fsencode(line)).hexdigest()[:16]}"
        flags = [(each, key if each == "unique" else value) for each, value in flags]
    request = submission(queue or None, checked_flags(flags), env)
    request.name, request.argv = name, argv
    request.caller_is_told, request.as_submitter = True, not queue
    return request


def _settings(line: str) -> list[tuple[str, object]]:
    """Return what a `# spoold:` comment at the end of a line sets. Within quotes it is none."""
    for comment in _COMMENT.finditer(line.rstrip()):
        with suppress(ValueError):  # a quote is open here
            shlex.split(line[: comment.start()])
            return script.header_pairs(comment[1].strip())
    return []


def _conclude(task: Task) -> int:
    """Return a task's exit status. Say why it ended if spoold ended it, or it would go unheard."""
    ended_by_itself = task.state == State.FAILED and (task.exit_code or task.signal)
    if not ended_by_itself and task.skipped_for != "unique":  # which is as quiet as `flock -n`
        _say(f"{task.label} {task.state}: {task.reason}")
    return waiting.exit_status(task)


def _say(line: str) -> None:
    with suppress(OSError):
        print(f"spoold-cron: {printable(line)}", file=sys.stderr, flush=True)
