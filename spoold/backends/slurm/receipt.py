"""What the state directory remembers of a job that may have been submitted.

It is synced before sbatch runs. So an attempt without one surely never ran, which a missing job
directory could not prove: the shared one may have been emptied, or not be mounted.
"""

import json
import os
from typing import NamedTuple

from spoold.system.disk import sync


class Receipt(NamedTuple):
    """All that adopting a job needs. The next daemon may be newer, so a new field has a default."""

    folder: str
    uid: int
    output: str
    max_output: int
    kill_after: float
    issued_at: float
    clusters: str | None = None
    script: str | None = None  # the base name of its copy


def write(path: str, receipt: Receipt) -> None:
    with open(path, "x", encoding="ascii") as file:
        print(json.dumps(receipt), file=file, flush=True)
        os.fsync(file.fileno())
    sync(os.path.dirname(path))


def add_id(path: str, job_id: str, cluster: str | None) -> None:
    """Note what sbatch made. It is not synced: it only tells a lost job from one never made."""
    with open(path, "a", encoding="ascii") as file:
        file.write(f"{job_id};{cluster or ''}")


def read(path: str) -> tuple[Receipt | None, str | None]:
    """Return the receipt and the job's id, as far as they were written."""
    try:
        with open(path, encoding="ascii") as file:
            receipt = Receipt(*json.loads(file.readline()))
            job_id, _, cluster = file.readline().partition(";")
    except (FileNotFoundError, ValueError):
        return None, None
    return receipt._replace(clusters=cluster or receipt.clusters), job_id or None
