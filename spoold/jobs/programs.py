"""For `check`: the files that a shell command plainly needs.

This is a guess from the text, so it only ever warns. It reads from the left, and stops at the
first thing after which it could be wrong: a test, `||`, a variable, or any syntax but a list.
"""

import os
import re
import shlex
from collections.abc import Iterator
from typing import Literal, NamedTuple

from spoold.jobs.cron_line import INTERPRETER, LAUNCHER, WORD

_START = re.compile(rf"(?:\s+|#.*|(?!PATH=)\w+=(?:{WORD})?(?=\s))*+")
_LAUNCHER = re.compile(LAUNCHER, re.VERBOSE)
_PROGRAM = re.compile(rf"(?>{WORD})(?=[\s;&|<>]|$)")
_ARGUMENTS = re.compile(rf"((?:[ \t]+|>&|&?>|<(?!<)|(?!#){WORD})*+)(?:&&|\|(?!\|)|;|\n)")
_PLAIN = re.compile(r"[\w./@+, -]+")
# The shell's own words: those that change nothing about what follows, and those that may.
_INERT = re.compile("echo|printf|pwd|true|set|umask|ulimit|exec|time|kill|trap|wait")
_OPAQUE = re.compile(
    r"\.|source|eval|export|declare|typeset|readonly|local|let|read|mapfile|readarray|unset|shift"
    "|alias|function|builtin|command|type|hash|enable|shopt|pushd|popd|getopts|times|jobs|history"
    "|bg|fg|disown|suspend|bind|caller|compgen|complete|compopt|dirs|fc|help|unalias|logout"
    "|test|false|exit|return|break|continue|if|case|for|while|until|select|coproc"
)


class Needed(NamedTuple):
    """A file that a command needs."""

    name: str  # an absolute path, or a program to find on the PATH
    kind: Literal["program", "file"] = "program"  # a file need not be executable


def needed_by(command: str, cwd: str | None) -> Iterator[Needed]:
    """Yield what a command needs. Relative paths are left out unless `cwd` is known."""
    earlier: list[str] = []  # the paths among earlier arguments, which may be made or mounted
    is_script = False
    while word := _PROGRAM.match(command := _START.sub("", command, count=1)):
        name = shlex.split(word[0])[0]
        if not _PLAIN.fullmatch(name) or (_OPAQUE.fullmatch(name) and not is_script):
            return
        launcher = _LAUNCHER.match(command)
        rest = launcher or _ARGUMENTS.match(command, word.end())
        if name == "cd":
            cwd = rest[1].strip() if rest else ""
            cwd = cwd if cwd.startswith("/") and _PLAIN.fullmatch(cwd) else None
            name, is_script = ".", True
        if "/" in name or is_script:
            path = os.path.normpath(os.path.join(cwd or "", name))
            if path.startswith("/") and not path.startswith(tuple(earlier)):
                yield Needed(path, "file" if is_script else "program")
        elif not _INERT.fullmatch(name) and name not in earlier:
            yield Needed(name)
        if not rest:
            return
        is_script = bool(launcher and re.fullmatch(INTERPRETER, os.path.basename(name)))
        if not launcher and name != ".":
            earlier += re.findall(r"[\w./-]+", rest[1])
            cwd = cwd if _INERT.fullmatch(name) else None  # as in `make && ./built`
        command = command[rest.end() :]
