"""For `check`: the lines of the host's crontabs that spoold-cron misses, or gives a wrong shell."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from spoold.jobs import crontab
from spoold.jobs.cron_line import is_spoold_cron, program_of, real_shell
from spoold.model import names

# Where Debian's cron and cronie keep them, and whether their lines name a user.
_CRONTABS = {
    "etc/crontab": True,
    "etc/cron.d/*": True,
    "var/spool/cron/*": False,
    "var/spool/cron/crontabs/*": False,
}
_QUOTE_OR_COMMENT = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|(?<!\S)#.*""")
# What only bash understands: an expansion, even within double quotes, and syntax, outside quotes.
_EXPANSION = re.compile(r"\$(?:\{|\(\([^)]*?\b)?(?:RANDOM|PIPESTATUS)\b|\$\[|\$\{\w+(?:/|\^|,|:\d)")
_SYNTAX = re.compile(
    r"&>|\|&|<<<|[<>]\(|\[\[(?=\s)|\$'|(?<!\$)\{[\w.-]*(?:,|\.\.)[\w.,-]*\}|set -\w*o pipefail"
    r"|(?<!\S)==(?!\S)|>&\s*/|(?<!\S)\w+=\("
    r"|(?:^|(?<=[;&|({]))\s*(?:(?:then|do|else)\s+)?(?:source|shopt|pushd)(?=\s)"
)


def notes(watched: Collection[str], root: Path = Path("/")) -> Iterator[str]:
    """Yield a sentence for each such line that the caller may read. `watched` names jobs."""
    for pattern, has_users in _CRONTABS.items():
        with suppress(OSError):
            for path in sorted(root.glob(pattern)):
                if not names.why_left_alone(path.name):
                    yield from _notes_on(path, has_users, watched)


def _notes_on(path: Path, has_users: bool, watched: Collection[str]) -> Iterator[str]:
    try:
        content = path.read_bytes() if path.is_file() else b""
    except OSError:
        return
    variables: dict[str, str] = {}
    was_taken_over = False
    for line in crontab.read(content, has_users=has_users):
        if isinstance(line, crontab.Variable):
            variables[line.name] = line.value
            was_taken_over |= line.name == "SHELL" and "spoold-cron" in line.value
        elif isinstance(line, crontab.CronEntry) and was_taken_over:
            problem = _problem(line.command, variables) or _missed_job(line.command, watched)
            if problem:
                yield f"{path}:{line.number} ({program_of(line.command)}) {problem}"


def _problem(command: str, variables: dict[str, str]) -> str | None:
    if re.search(r"spoold-cron\s+#", variables["SHELL"]) or "#" in real_shell(variables):
        return "cannot run, since cron takes the comment after SHELL= for part of it. Remove that."
    if not is_spoold_cron(variables["SHELL"]):
        return (
            "does not go through spoold-cron, since a later SHELL= has undone the takeover. "
            f"Change that to SPOOLD_SHELL={variables['SHELL']}."
        )
    shell = real_shell(variables)
    if _is_plain_sh(shell) and (syntax := _bash_syntax(command)):
        remedy = "Put SPOOLD_SHELL=/bin/bash above it."
        return f'needs bash for "{syntax}", and runs with {shell}. {remedy}'
    return None


def _missed_job(command: str, watched: Collection[str]) -> str | None:
    """Warn of a line that seems to run a job's program, but is named after another word."""
    if program_of(command) in watched or re.search(r"#.*\bname=", command):
        return None
    for word in map(os.path.basename, re.split(r"""[\s;&|()'"]+""", command)):
        if word in watched:
            return f'is not a run of job "{word}". If it should be, add: # spoold: name={word}'
    return None


def _is_plain_sh(shell: str) -> bool:
    return os.path.basename(os.path.realpath(shell)) in ("sh", "dash", "busybox")


def _bash_syntax(command: str) -> str | None:
    """Return the first thing in a command that plainly only bash understands."""
    bare = _QUOTE_OR_COMMENT.sub("''", command)
    expanded = _QUOTE_OR_COMMENT.sub(lambda part: part[0] if part[0][0] == '"' else "''", command)
    found = _SYNTAX.search(bare) or _EXPANSION.search(expanded)
    return found[0].strip() if found else None
