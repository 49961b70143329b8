"""Batches: tasks in ordered stages, whether the daemon runs them or `spoold run` does.

A batch's source is a `.tasks` file, or a directory of scripts packed into one string of bytes.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from spoold.errors import Refusal
from spoold.model import script
from spoold.model.names import is_file_name, is_task_name
from spoold.model.options import OPTIONS, Settings
from spoold.model.task import State
from spoold.reporting.text import count

MAX_TASKS = 2_000_000
LINE_SHELL = ["bash", "-o", "pipefail"]

_PACKED = b"\0spoold directory 1\n"  # no .tasks file may hold a NUL
_GARBLED = "the packed directory is garbled."
_END_OF_BLOCK = re.compile(rb"(done|fi|esac|\})($|[\s;<>|&])")
_SUBSTITUTION = rb"`[^`]*+`|\$\((?:[^()]|\([^()]*+\))*+\)"
_ASSIGNMENT = rb"""(?:export[ \t]++)?\w++=(?:"[^"]*+"|'[^']*+'|%b|[^\s;&|<>])*+""" % _SUBSTITUTION
# The builtins whose purpose is to change the shell that they run in.
_BUILTIN = rb"(?:cd|pushd|umask|ulimit|set|shopt|unset|alias|trap|source|\.)[ \t]++[^;&|<>]*+"
_ONLY_PREPARES = re.compile(rb"(?:%b|(?:%b[ \t]*+)++);?[ \t]*+(?:#.*)?" % (_BUILTIN, _ASSIGNMENT))
_BARRIER = re.compile(rb"wait[^\S\n]*;?(?:[^\S\n]+#.*)?")
_TASK = re.compile(rb"(?m)^[^\S\n]*+(?!%b[^\S\n]*$)[^#\s].*" % _BARRIER.pattern)


class Source(NamedTuple):
    """A script or a batch, as it was read."""

    name: str
    content: bytes
    is_batch: bool  # then `members` reads the content
    path: str | None = None  # absolute; None for standard input
    real_path: str | None = None  # the same, with all links followed


class Member(NamedTuple):
    stage: int  # from 1
    name: str  # never a line's text, which may hold a secret
    file: str | None  # a script's base name; None for a line, which LINE_SHELL runs
    source: bytes
    real_path: str | None = None  # where a script lay, with all links followed


def pack(scripts: Iterable[Member]) -> bytes:
    """Return the source of a batch that is a directory of these scripts."""
    parts = [_PACKED]
    for stage, name, file, source, real_path in scripts:
        parts += [json.dumps([stage, name, file, len(source), real_path]).encode(), b"\n", source]
    return b"".join(parts)


def header(source: bytes) -> Settings:
    return {} if source.startswith(_PACKED) else script.header(script.tidy(source))


def late_header(source: bytes) -> str | None:
    """Return a remark on a header line that stands too late in a `.tasks` file or a script."""
    beginning = source[: script.MAX_HEADER]
    return None if source.startswith(_PACKED) else script.late_header(script.plain(beginning))


def members(name: str, source: bytes) -> Iterator[Member]:
    """Yield the tasks in stage order. A mistake is raised when reached, so read all first."""
    found = _scripts(source) if source.startswith(_PACKED) else _lines(name, source)
    number = 0
    for number, member in enumerate(found, 1):
        if number > MAX_TASKS:
            raise _too_many()
        yield member
    if not number:
        raise Refusal("it has no tasks.")


def member_header(member: Member) -> Settings:
    """Check that a member can start, and read the options that it sets for itself."""
    if member.file is None:
        if _ONLY_PREPARES.fullmatch(member.source):
            number = member.name.rpartition(":")[2]
            raise Refusal(
                f"line {number} sets up a shell that no other line runs in. "
                'Put "# spoold: cwd=DIR env=NAME=VALUE" at the top, or join it to a command by &&. '
                'To run a script, write "bash FILE".'
            )
        return {}
    try:
        text = script.tidy(member.source)
        script.interpreter(member.file, text, LINE_SHELL)
        settings = script.header(text)
        for name in settings:
            if OPTIONS[name].whole_batch:
                raise Refusal(f"{name} applies to a whole batch. Give it as a flag.")
    except Refusal as mistake:
        raise Refusal(f"{member.name}: {mistake}") from None
    return settings


def why_skipped(stage: int, first_bad_stage: int | None, keep_going: bool) -> str | None:
    """Return why a stage must not run, or None if it may, once all before it have ended."""
    if keep_going or first_bad_stage is None or first_bad_stage >= stage:
        return None
    return f"stage {first_bad_stage} did not succeed"


def culprit(name: str, state: str, reason: str | None) -> str:
    """Return how a batch's reason names one of its tasks that did not succeed."""
    return f"{name} ({state if state == State.SKIPPED else reason})"


def verdict(total: int, unsuccessful: int, culprits: list[str]) -> tuple[State, str | None]:
    """Return the state and the reason of a batch whose tasks have all ended."""
    if not unsuccessful:
        return State.SUCCEEDED, None
    more = f", and {unsuccessful - len(culprits):,} more" if unsuccessful > len(culprits) else ""
    tally = f"{unsuccessful:,} of {count(total, 'task')}"
    return State.FAILED, f"{tally} did not succeed: {', '.join(culprits)}{more}"


def _too_many() -> Refusal:
    return Refusal(f"it has more than {MAX_TASKS:,} tasks. Split it.")


def _lines(name: str, source: bytes) -> Iterator[Member]:
    text = script.plain(source)
    # Counting takes a small part of the time that parsing does.
    if text.count(b"\n") >= MAX_TASKS and any(islice(_TASK.finditer(text), MAX_TASKS, None)):
        raise _too_many()
    stage = 1
    stage_has_tasks = False
    number, position = 1, 0  # of the latest line
    for command in script.COMMAND_LINE.finditer(text):
        number += text.count(b"\n", position, command.start())
        position = command.start()
        line = command[0].strip()
        if not _BARRIER.fullmatch(line):
            _check_line(number, line)
            stage_has_tasks = True
            yield Member(stage, f"{name}:{number}", None, line)
        elif stage_has_tasks:
            stage += 1
            stage_has_tasks = False


def _check_line(number: int, line: bytes) -> None:
    if b"\0" in line:
        raise Refusal(f"line {number} is not text. Write one shell command a line.")
    if line.endswith(b"&&"):
        raise Refusal(f"line {number} is unfinished. Write each command on one line.")
    if _ends_in_escape(line):
        raise Refusal(f"line {number} ends with a backslash. Write each command on one line.")
    if _END_OF_BLOCK.match(line):
        raise Refusal(f"line {number} ends a block. Write each command on one line.")
    if _is_in_background(line):
        raise Refusal(
            f'line {number} ends with "&", which would hide its result. '
            "Remove it: the lines of a stage already run side by side."
        )


def _ends_in_escape(text: bytes) -> bool:
    return (len(text) - len(text.rstrip(b"\\"))) % 2 == 1


def _is_in_background(line: bytes) -> bool:
    """Tell whether a line ends with "&", but for a comment."""
    before, ampersand, after = line.rpartition(b"&")
    is_last = not after or (after.lstrip().startswith(b"#") and not re.search(rb"['\"]", after))
    return bool(ampersand) and is_last and not _ends_in_escape(before)


def _scripts(source: bytes) -> Iterator[Member]:
    packed = io.BytesIO(source)
    packed.seek(len(_PACKED))
    last_stage = 1
    while line := packed.readline():
        try:
            stage, name, file, length, *rest = json.loads(line)
            real_path = rest[0] if rest else None  # a batch that 0.2.0 stored has none
            text = packed.read(length)
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise Refusal(_GARBLED) from None
        is_in_order = type(stage) is int and last_stage <= stage <= MAX_TASKS
        has_names = is_file_name(file) and is_task_name(name) and isinstance(real_path, str | None)
        if not (is_in_order and has_names and len(text) == length):
            raise Refusal(_GARBLED)
        last_stage = stage
        yield Member(stage, name, file, text, real_path)
