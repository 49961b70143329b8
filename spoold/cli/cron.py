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
from collections.abc import Mapping
from contextlib import suppress

from spoold.cli import relay, waiting
from spoold.cli.session import Session
from spoold.config import environment, paths
from spoold.errors import NoAnswer, Refusal, WrongUsage
from spoold.model import names, options, script
from spoold.model.task import State, Task
from spoold.protocol.commands import Submit
from spoold.protocol.remote import checked_flags, submission
from spoold.reporting.text import printable
from spoold.system import kernel

_USAGE = "spoold-cron -c LINE. Cron calls it so, if a crontab has SHELL=/usr/bin/spoold-cron."
_COMMENT = re.compile(rf"(?<![^\s;&]){script.HEADER_MARK}(?=(.*)\Z)", re.IGNORECASE)
# A word of the shell's, short of those that hold a command and so may hold spaces anywhere.
_WORD = r"""(?:[^\s'"\\;&|<>(){}`]|\$\{\w+\}|\\.|'[^']*'|"[^"\\(`{]*")+"""
# What starts the program that follows it. After any other flag, the next word might be a value.
_LAUNCHER = rf"""(?:[\w./-]*/)? (?:
    (?:nice|ionice|timeout|nohup|setsid|time|chronic|env|exec)
      (?:\s+(?:-[cn]|-?[cn]?[\d.]+[smhd]?))*
    | flock (?:\s+(?:-[nsxw]+|\d+))* \s+(?=/){_WORD}
    | (?:ba|da)?sh | perl | ruby | node | (?:php|python)[\d.]*
    ) \s+ (?![-\d\s])"""
_PREAMBLE = re.compile(
    rf"(?x) \s* (?: (?: \w+=(?:{_WORD})?\s | cd\s+{_WORD}\s*(?:&&|;) | {_LAUNCHER} ) \s* )*"
)
_PROGRAM = re.compile(r"""["']?(?:[\w.+~${}/-]*/)?(\w[\w.+-]{0,99})["']?(?![^\s;&|<>])""")


def main(arguments: list[str]) -> int:
    if arguments in (["-h"], ["--help"]):
        print(f"Usage: {_USAGE}")
        return 0
    if len(arguments) < 2 or arguments[0] != "-c":
        raise WrongUsage(f"usage: {_USAGE}")
    kernel.hide_arguments(b"spoold-cron")  # a script may count its own runs in `ps`
    env = environment.original_text()
    argv = [real_shell(env), *arguments]
    if is_ours(argv[0]):
        raise WrongUsage("SPOOLD_SHELL is spoold-cron itself. Name a real shell, as /bin/bash.")
    if is_ours(env.get("SHELL", "")):
        env["SHELL"] = argv[0]  # `flock -c` and its like run $SHELL
    stdin = None if sys.stdin.isatty() else sys.stdin.buffer.read()
    try:
        request = _request(argv, env, stdin or b"")
        session = Session(paths.find(), needs_daemon=True)
        task = session.submit(request)
    except NoAnswer:
        raise
    except (Refusal, OSError) as why:
        _say(f"running the line itself, since no daemon took it: {why}")
        status = subprocess.run(argv, env=env, input=stdin, close_fds=False).returncode
        return status if status >= 0 else 128 - status
    unsuccessful = relay.follow(session, [task.id], attempt=1).unsuccessful
    return _conclude(unsuccessful[0]) if unsuccessful else 0


def is_ours(shell: str) -> bool:
    return os.path.basename(shell) == "spoold-cron"


def real_shell(variables: Mapping[str, str]) -> str:
    return variables.get("SPOOLD_SHELL") or "/bin/sh"


def program_of(line: str) -> str:
    """Return the name of a line's first word after assignments, `cd` and launchers, or "sh"."""
    preamble = _PREAMBLE.match(line)
    found = _PROGRAM.match(line, preamble.end() if preamble else 0)
    return found[1] if found else "sh"


def _default_name(line: str, stdin: bytes) -> str:
    """Return a name that no other line has. It holds no argument, since one may be a secret."""
    identity = b"%d\0%b\0%b" % (os.geteuid(), os.fsencode(line), stdin)
    return names.of_cron_line(program_of(line), hashlib.sha256(identity).hexdigest())


def _request(argv: list[str], env: dict[str, str], stdin: bytes) -> Submit:
    line = argv[2]
    pairs = [(name, "true" if value is True else str(value)) for name, value in _settings(line)]
    own = {name: value for name, value in pairs if name in ("name", "queue")}
    flags = [(name, value) for name, value in pairs if name not in own]
    queue = own.get("queue") or env.get("SPOOLD_QUEUE")
    if not queue and "weight" not in options.parse([*flags]):
        flags.append(("weight", "0"))
    request = submission(queue or None, checked_flags(flags), env)
    request.name = own.get("name") or _default_name(line, stdin)
    request.argv, request.stdin = argv, stdin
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
