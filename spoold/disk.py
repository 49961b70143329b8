"""Making what was written outlive a power cut."""

import os


def sync(path: str) -> None:
    """Write a file's content, or a directory's names, through to the disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)
