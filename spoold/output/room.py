"""How much output a running attempt may keep.

Runners and the daemon agree on this through files, so the limits hold while no daemon runs. An
attempt that prints much has a claim in the state's `growing` directory: an empty file whose name
gives the attempt and its size. One listing so tells what all of them use.
"""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from spoold.model.output import MIN_LIMIT
from spoold.output.stream import EVERYTHING

SMALL = 8 << 10  # an attempt may print this much without a claim

_TOTAL = "max_output_total"
_IN_STATE = re.compile(r"(.*)/(?:output|alerts)/(.*)|", re.DOTALL)
_MOST_CREDIT = 4 << 20
_RESERVED_INODES = 64


class DiskRoom(NamedTuple):
    """A file system's room, in bytes."""

    size: int
    free: int
    reserve: int  # what is left free for the state

    @property
    def is_full(self) -> bool:
        """Tell whether no more output may be written, not even a short one."""
        return self.free < self.least_free

    @property
    def least_free(self) -> int:
        return min(self.reserve // 2, self.size // 16)

    @property
    def default_total(self) -> int:
        return self.size // 10


def disk_room(path: str) -> DiskRoom:
    """Measure the file system that `path` is on. One that gives no size is taken as boundless."""
    found = os.statvfs(path)
    if not (size := found.f_blocks * found.f_frsize):
        return DiskRoom(EVERYTHING, EVERYTHING, 0)
    lacks_inodes = found.f_files and found.f_favail < min(_RESERVED_INODES, found.f_files // 8)
    reserve = min(max(size // 20, 12 << 20), 256 << 20, size // 2)
    return DiskRoom(size, 0 if lacks_inodes else found.f_bavail * found.f_frsize, reserve)


def running_part(total: int) -> int:
    """Return how much all running attempts may keep. They must not push out all earlier output."""
    return total * 3 // 4


def claims_directory(state: str) -> str:
    return f"{state}/growing"


def claims(state: str) -> dict[str, int]:
    """Return the size of each claim, by the name of its file."""
    with suppress(OSError):
        names = os.listdir(claims_directory(state))
        return {name: int(size) for name in names if (size := name.rpartition(".")[2]).isdecimal()}
    return {}


def publish_total(state: str, total: int | None) -> None:
    """Tell the runners the configured max_output_total."""
    with suppress(FileExistsError):
        os.mkdir(claims_directory(state), 0o700)
    path = f"{claims_directory(state)}/{_TOTAL}"
    with open(f"{path}.new", "w", encoding="ascii") as file:
        file.write(str(total or 0))
    os.rename(f"{path}.new", path)


class Allowance(NamedTuple):
    limit: int  # for all files of the attempt together
    credit: int  # how much it may write before it asks again
    cause: str  # of the limit
    is_disk_full: bool = False  # it may write nothing


class Claim:
    """One attempt's part of the room for output.

    It holds the name of the attempt's file in `growing`, which exists from the first `renew` to
    `withdraw`. Whoever writes the attempt's output calls it: a runner, or the mirror of a Slurm
    job. It never raises: without a claim, output is still bounded by the disk's reserve.
    """

    def __init__(self, directory: str) -> None:
        self._state, attempt = _IN_STATE.findall(directory)[0]
        self._prefix = attempt.replace("/", "-")
        self._name = ""

    def is_disk_full(self) -> bool:
        try:
            return disk_room(f"{self._state}/output").is_full
        except OSError:
            return False  # the write will tell

    def renew(self, kept: int) -> Allowance:
        """Publish what the attempt keeps, and return what it may keep.

        Of the room for all running attempts, it gets what the others leave, and at least an even
        share. One that has more than that gives way when it next renews its claim.
        """
        try:
            disk = disk_room(f"{self._state}/output")
        except OSError:
            return Allowance(EVERYTHING, _MOST_CREDIT, "")
        others = [size for name, size in claims(self._state).items() if name != self._name]
        budget = running_part(self._total() or disk.default_total)
        limit = max(budget - sum(others), budget // (len(others) + 1), MIN_LIMIT)
        spare = max(disk.free - disk.reserve, 0)
        # If all attempts spend their credits at once, they pass neither bound by much.
        credit = min(min(limit, spare) // (8 * (len(others) + 1)), _MOST_CREDIT)
        self._publish(min(kept, limit))
        fits = max(kept + spare, SMALL)
        if fits < limit:
            return Allowance(fits, credit, "there is no space for more on the disk", disk.is_full)
        return Allowance(limit, credit, f"all output together has reached {_TOTAL}", disk.is_full)

    def withdraw(self) -> None:
        if self._name:
            with suppress(OSError):
                os.unlink(f"{claims_directory(self._state)}/{self._name}")
            self._name = ""

    def _total(self) -> int:
        path = f"{claims_directory(self._state)}/{_TOTAL}"
        with suppress(OSError, ValueError), open(path, "rb", buffering=0) as file:
            return int(file.read(32))
        return 0

    def _publish(self, kept: int) -> None:
        directory = claims_directory(self._state)
        name = f"{self._prefix}.{kept}"
        with suppress(OSError):
            if self._name and os.path.exists(f"{directory}/{self._name}"):
                os.rename(f"{directory}/{self._name}", f"{directory}/{name}")
                os.utime(f"{directory}/{name}")
            else:
                os.close(os.open(f"{directory}/{name}", os.O_WRONLY | os.O_CREAT, 0o600))
            self._name = name
