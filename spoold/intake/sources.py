"""Reading the scripts, `.tasks` files and directories that `submit`, `run` and jobs name."""

import os
import stat
import sys
from collections.abc import Callable
from typing import BinaryIO

from spoold.errors import Refusal
from spoold.model import batch, names, script
from spoold.model.batch import Member, Source


def read(path: str, remark: Callable[[str], object], name: str | None = None) -> Source:
    """Read a file or a directory. `-` is standard input, which is a batch if `name` says so.

    `remark` gets a sentence for each file of a directory that is left out.
    """
    if path == "-":
        name = name or "stdin"
        return Source(name, _content(sys.stdin.buffer, name), names.is_batch(name))
    own_name = os.path.basename(os.path.abspath(path)) or "root"
    where = _absolute(path), os.path.realpath(path)
    if os.path.isdir(path):
        return Source(own_name, _pack(path, own_name, remark), True, *where)
    with open(path, "rb") as file:
        return Source(own_name, _content(file, path), names.is_batch(own_name), *where)


def _absolute(path: str) -> str:
    """Keep the links in a path, but for one before a `..`, which leads above the link's target."""
    head, dots, tail = f"/{path}/".rpartition("/../")
    if not dots:
        return os.path.abspath(path)
    return os.path.normpath(os.path.join(os.path.realpath(f"{head}/.."[1:]), tail.lstrip("/")))


def _content(file: BinaryIO, name: str) -> bytes:
    content = file.read(script.MAX_SIZE + 1)
    if len(content) > script.MAX_SIZE:
        raise Refusal(f"{name} was refused: {script.TOO_LARGE}")
    if not content:
        raise Refusal(f"{name} was refused: it is empty.")
    return content


def _pack(top: str, name: str, remark: Callable[[str], object]) -> bytes:
    """Make a batch of a directory's scripts, with a stage for each numbered subdirectory."""
    stages = [top] + [path for path in _entries(top) if _is_stage(path)]
    left_out = {
        path: _why_left_out(path)
        for stage in stages
        for path in _entries(stage)
        if path not in stages
    }
    scripts = [path for path, why in left_out.items() if not why]
    # As for run-parts, chmod -x turns a script off, where the mode says anything at all.
    plain = [path for path in scripts if not os.stat(path).st_mode & 0o111]
    if len(plain) < len(scripts):
        left_out |= dict.fromkeys(plain, "it is not executable, and other scripts here are")
    elif plain:
        remark(f"{top}: all its scripts run, although none is executable")
    members: list[Member] = []
    length, stage, directory = 0, 0, None
    for path, why in left_out.items():
        if why:
            remark(f"{path} is left out: {why}")
            continue
        if directory != os.path.dirname(path):
            directory = os.path.dirname(path)
            stage += 1
        real_path = os.path.realpath(path)
        with open(path, "rb") as file:
            content = _content(file, path)
        label = f"{name}/{os.path.relpath(path, top)}"
        members.append(Member(stage, label, os.path.basename(path), content, real_path))
        length += len(content)
        if length > script.MAX_SIZE:
            raise Refusal(f"{top} was refused: {script.TOO_LARGE}")
    return batch.pack(members)


def _entries(directory: str) -> list[str]:
    return [
        os.path.join(directory, each) for each in sorted(os.listdir(directory), key=names.natural)
    ]


def _is_stage(path: str) -> bool:
    name = os.path.basename(path)
    return name[0] in "0123456789" and os.path.isdir(path) and not names.why_left_alone(name)


def _why_left_out(path: str) -> str | None:
    """Say why a file is no script. One that cannot be read is an error, lest it pass for done."""
    name = os.path.basename(path)
    if why := names.why_left_alone(name):
        return why
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        return "only a directory at the top whose name starts with a digit is a stage"
    if not stat.S_ISREG(status.st_mode) or not status.st_size:
        return "it is empty, or not a regular file"
    with open(path, "rb") as file:
        if names.is_batch(name):
            return "it is a batch of its own"
        if not script.is_meant_as_one(name, file.read(4096)):
            return "it is not a script"
    return None
