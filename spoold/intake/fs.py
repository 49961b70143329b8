"""The calls of `os` that intake makes on files, marked as `blocking`.

On a mount whose server is gone each of them waits for ever, `fstat` and `close` too. So intake
touches a file only through these, or within a function that is marked as a whole.
"""

import os
from collections.abc import Callable, Generator
from contextlib import suppress
from itertools import islice

from spoold.system.io_thread import blocking

_PIECE = 500
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY

close = blocking(os.close)
fchown = blocking(os.fchown)
fstat = blocking(os.fstat)
fsync = blocking(os.fsync)
lexists = blocking(os.path.lexists)
lstat = blocking(os.lstat)
pread = blocking(os.pread)
rmdir = blocking(os.rmdir)
sameopenfile = blocking(os.path.sameopenfile)
stat = blocking(os.stat)
unlink = blocking(os.unlink)


class Directory(int):
    """The descriptor of an open directory. A `with` statement closes it."""

    def __enter__(self) -> int:
        return self

    def __exit__(self, *_: object) -> None:
        close(self)


@blocking
def open_path(path: str) -> Directory:
    """Open a directory by its path, with any links in it."""
    return Directory(os.open(path, _DIRECTORY))


@blocking
def open_below(
    top: int,
    path: str,
    *,
    way: list[os.stat_result] | None = None,
    make: Callable[[int, str], None] | None = None,
) -> Directory:
    """Open a directory a step at a time, since an uploader may swap any step for a link.

    A link raises NotADirectoryError. The status of each step is added to `way`, and `make` is
    called for each step that is missing.
    """
    fd = os.open(".", _DIRECTORY, dir_fd=top)
    try:
        for name in filter(None, path.split("/")):
            try:
                inner = os.open(name, _DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            except FileNotFoundError:
                if not make:
                    raise
                make(fd, name)
                inner = os.open(name, _DIRECTORY | os.O_NOFOLLOW, dir_fd=fd)
            os.close(fd)
            fd = inner
            if way is not None:
                way.append(os.fstat(fd))
    except OSError:
        os.close(fd)
        raise
    return Directory(fd)


@blocking
def open_own(parent: int | None, path: str, mode: int, *, create: bool) -> Directory:
    """Open a directory that is the daemon's and no more open than `mode`, and give it that mode."""
    if create:
        with suppress(FileExistsError):
            os.mkdir(path, 0o700, dir_fd=parent)
    fd = os.open(path, _DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    status = os.fstat(fd)
    if status.st_uid != os.geteuid() or status.st_mode & 0o777 & ~mode:
        os.close(fd)
        raise PermissionError(0, "it is not the daemon's own; move it away", path)
    if status.st_mode & 0o1777 != mode:
        os.fchmod(fd, mode)
    return Directory(fd)


@blocking
def remove_if_empty(path: str) -> None:
    with suppress(OSError):
        os.rmdir(path)


@blocking
def listdir(directory: int) -> list[str]:
    return os.listdir(directory)


def entries(directory: int) -> Generator[tuple[str, bool], None, None]:
    """Yield each name in a directory, and whether it is a directory's. It is read in pieces."""
    listing = blocking(lambda: os.scandir(directory))()

    @blocking
    def read_piece() -> list[tuple[str, bool]]:
        return [(each.name, each.is_dir(follow_symlinks=False)) for each in islice(listing, _PIECE)]

    try:
        while piece := read_piece():
            yield from piece
    finally:
        blocking(listing.close)()
