"""Syncing and removing files."""

import os
import shutil
from contextlib import suppress


def sync(path: str) -> None:
    """Write a file's content, or a directory's names, through to the disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def remove_tree(path: str) -> None:
    """Remove what can be removed of a directory. No link is followed, even one made meanwhile."""
    with suppress(RecursionError):  # a task may have made a tree of any depth
        shutil.rmtree(path, ignore_errors=True)
