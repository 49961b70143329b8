"""What the state directory remembers of a job that may have been submitted.

It is synced before sbatch runs. So an attempt without one surely never ran, which a missing folder
could not prove: the shared directory may have been emptied, or not be mounted.
"""

import json
import os
from typing import NamedTuple

from spoold.disk import sync


class Receipt(NamedTuple):
    """The next daemon may be newer, so a field may be added, with a default, and no more."""

    folder: str
    uid: int
    output: str
    max_output: int
    kill_after: float
    issued_at: float


def write(path: str, receipt: Receipt) -> None:
    with open(path, "x", encoding="ascii") as file:
        print(json.dumps(receipt), file=file, flush=True)
        os.fsync(file.fileno())
    sync(os.path.dirname(path))


def add_id(path: str, job_id: str) -> None:
    """It need not outlive a power cut: it only tells a job that was lost from one never made."""
    with open(path, "a", encoding="ascii") as file:
        file.write(job_id)


def read(path: str) -> tuple[Receipt | None, str | None]:
    """The receipt and the job's id, as far as they were written."""
    try:
        with open(path, encoding="ascii") as file:
            return Receipt(*json.loads(file.readline())), file.readline() or None
    except (FileNotFoundError, ValueError):
        return None, None
