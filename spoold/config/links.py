"""Following the links in a config's spools, `done` and `failed`, any of which may hang.

reader.py knows only how these paths are spelt. A queue with a path that does not answer gets a
`path_fault`, and takes no drops until it is known where that path leads.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from spoold.config import hot_folder, reader, toml_files, trust
from spoold.config.file import Config, Queue
from spoold.config.paths import Paths
from spoold.system import io_thread, mounts

_TIMEOUT = 5.0


def follow(paths: Paths, config: Config, known: Mapping[str, str] | None = None) -> Config:
    """Return the config with its links followed, or refuse it, within a few seconds.

    For a path that does not answer, its entry in `known` stands.
    """
    named = [path for queue in config.queues.values() for path in queue.directories]
    answers = dict(known or {}) | real_paths([paths.state, paths.config, *named])
    with reader.blaming(toml_files.somewhere(paths)):
        return apply(paths, config, answers)


def apply(paths: Paths, config: Config, real: dict[str, str]) -> Config:
    """Do the same with these real paths, and touch no file."""
    queues = {name: _followed(queue, real) for name, queue in config.queues.items()}
    reader.require_separate(queues, paths, real)
    return replace(config, queues=queues, real_paths=real)


def real_paths(paths: Iterable[str]) -> dict[str, str]:
    """Return where each path leads. One that does not answer within a few seconds is left out."""
    found: dict[str, str] = {}
    calls = []

    def ask(path: str) -> None:
        found[path] = real_path(path)

    for path in set(paths):
        if mounts.may_hang(path):
            calls.append(partial(ask, path))
        else:
            found[path] = os.path.realpath(path)
    io_thread.run_for(_TIMEOUT, calls)
    return found.copy()


def real_path(path: str) -> str:
    """Return where a path leads, once the server of its mount has answered."""
    with suppress(OSError):
        os.statvfs(trust.nearest_existing(path))  # which, unlike a stat, no cache can answer
    return os.path.realpath(path)


def no_answer(path: str) -> str:
    return f"{path} does not answer. Check its mount."


def _followed(queue: Queue, real: Mapping[str, str]) -> Queue:
    if unanswered := [path for path in queue.directories if path not in real]:
        # Keep an earlier fault: the path may have answered late, and led somewhere forbidden.
        return replace(queue, path_fault=queue.path_fault or no_answer(unanswered[0]))
    folder = queue.hot_folder
    if folder:
        folder = hot_folder.follow(queue.name, queue.spool, folder, real)
    return replace(queue, hot_folder=folder, path_fault=None)
