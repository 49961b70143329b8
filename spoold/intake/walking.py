"""Reaching a directory below another one, where an uploader may swap any step for a link."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def opened(
    top: int,
    path: str,
    *,
    way: list[os.stat_result] | None = None,
    make: Callable[[int, str], None] | None = None,
) -> Iterator[int]:
    """Open a directory a step at a time. A link on the way raises NotADirectoryError.

    The status of each step is added to `way`. `make` is called for each one that is missing.
    """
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
        yield fd
    finally:
        os.close(fd)
