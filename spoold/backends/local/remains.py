"""What a runner leaves on disk: its record, and the directory of its script."""

import os

from spoold.process.work import SAVED, Work
from spoold.runner import lock_file
from spoold.runner.lock_file import Record


def read_record(path: str) -> Record | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return lock_file.read(file.fileno())
    except FileNotFoundError:
        return None


def salvage(directory: str, record: Record | None) -> str | None:
    """Remove a script's directory. If the script saved anything there, move it, and say where."""
    try:
        entries = list(os.scandir(directory))
    except OSError:
        return None
    files = (entry.name for entry in entries if entry.is_file(follow_symlinks=False))
    work = Work(directory, record.file if record and record.file else next(files, None))
    if not work.has_savings():
        work.remove()
        return None
    return work.keep(f"{record.output}/{SAVED}" if record and record.output else None)
