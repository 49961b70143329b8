"""Reaching a directory below another one, where an uploader may swap any step for a link."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from spoold.intake import fs
from spoold.system.io_thread import blocking

_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

Maker = Callable[[int, str], None]


@contextmanager
def opened(
    top: int, path: str, *, way: list[os.stat_result] | None = None, make: Maker | None = None
) -> Iterator[int]:
    """Open a directory a step at a time. A link on the way raises NotADirectoryError.

    The status of each step is added to `way`. `make` is called for each one that is missing.
    """
    fd = _walk(top, path, way, make)
    try:
        yield fd
    finally:
        fs.close(fd)


@blocking
def _walk(top: int, path: str, way: list[os.stat_result] | None, make: Maker | None) -> int:
    fd = os.open(".", _FLAGS, dir_fd=top)
    try:
        for name in filter(None, path.split("/")):
            try:
                inner = os.open(name, _FLAGS, dir_fd=fd)
            except FileNotFoundError:
                if not make:
                    raise
                make(fd, name)
                inner = os.open(name, _FLAGS, dir_fd=fd)
            os.close(fd)
            fd = inner
            if way is not None:
                way.append(os.fstat(fd))
    except OSError:
        os.close(fd)
        raise
    return fd


@contextmanager
def opened_path(path: str) -> Iterator[int]:
    """Open a directory by its path, with any links in it."""
    fd = blocking(os.open)(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield fd
    finally:
        fs.close(fd)
