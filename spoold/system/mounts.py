"""Which file system a thing lies on."""

import os
import re
from collections.abc import Container, Iterable
from functools import lru_cache
from typing import NamedTuple

_REMOTE = ("nfs", "nfs4", "cifs", "smb3", "9p", "ceph", "lustre", "fuse.glusterfs", "fuse.sshfs")
_CLUSTERED = ("gpfs", "beegfs", "gfs2", "ocfs2", "afs")
_SHARED = (*_REMOTE, *_CLUSTERED, "fuse", "fuseblk", "virtiofs", "vboxsf")
_SERVED = (*_SHARED, "autofs")  # each call waits for a server, which may never answer
_MOST_LINKS = 40  # that the kernel follows in one path


class _Mount(NamedTuple):
    id: int
    device: str
    point: str
    kind: str


def remote_type(device: int) -> str | None:
    """Return the type of the file system with this `st_dev`, if it is a network's."""
    return kind if (kind := _type(device)) in _REMOTE else None


def is_shared(device: int) -> bool:
    """Tell whether a file system can change without this kernel's knowledge, and raise no event."""
    return _type(device).partition(".")[0] in _SHARED


def may_hang(*paths: str) -> bool:
    """Tell whether the way to any of these paths enters a mount that has a server.

    It makes no call on such a mount, so it answers at once even if that hangs. The root counts as
    local whatever it is: nothing at all could go on without it.
    """
    return bool(entered(paths, served()))


def served() -> dict[str, int]:
    """Return the number of each mount that has a server, by its mount point."""
    return {each.point: each.id for each in _table() if each.kind.partition(".")[0] in _SERVED}


def entered(paths: Iterable[str], among: dict[str, int]) -> set[int]:
    """Return the first of these mounts that the way to each path enters, and call on none."""
    points = [_first_on_way(path, among) for path in paths] if among else []
    return {among[point] for point in points if point}


def mount_id(path: str) -> int:
    """Return the number of the mount that a path lies on. No rename leads from one to another."""
    fd = os.open(path, os.O_PATH)
    try:
        with open(f"/proc/self/fdinfo/{fd}", "rb") as facts:
            return int(facts.read().partition(b"mnt_id:")[2].split()[0])
    finally:
        os.close(fd)


def _first_on_way(path: str, mount_points: Container[str]) -> str | None:
    """Follow a path and its links a step at a time, and stop before any of these mount points."""
    if not os.path.isabs(path):
        path = os.path.join(os.getcwd(), path)
    here, steps, links = "/", path.split("/"), 0
    while steps and links <= _MOST_LINKS:
        there = os.path.normpath(os.path.join(here, steps.pop(0)))
        if there != "/" and there in mount_points:
            return there
        try:
            target = os.readlink(there)
        except OSError:  # it is no link, or is not there
            here = there
            continue
        links += 1
        steps = target.split("/") + steps
        here = "/" if os.path.isabs(target) else here
    return None


def _type(device: int) -> str:
    number = f"{os.major(device)}:{os.minor(device)}"
    return next((each.kind for each in _table() if each.device == number), "")


def _table() -> list[_Mount]:
    with open("/proc/self/mountinfo", "rb") as file:
        return _parse(file.read())


@lru_cache(maxsize=1)
def _parse(mountinfo: bytes) -> list[_Mount]:
    table = []
    for line in os.fsdecode(mountinfo).split("\n")[:-1]:
        fields = line.split(" ")
        point = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), fields[4])
        table.append(_Mount(int(fields[0]), fields[2], point, fields[fields.index("-") + 1]))
    return table
