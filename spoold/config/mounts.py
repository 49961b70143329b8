"""Which file system a thing lies on."""

import os
import re
from functools import lru_cache

_REMOTE = ("nfs", "nfs4", "cifs", "smb3", "9p", "ceph", "lustre", "fuse.glusterfs", "fuse.sshfs")
_SHARED = (*_REMOTE, "fuse", "virtiofs", "vboxsf", "gpfs", "beegfs", "gfs2", "ocfs2", "afs")
_SERVED = (*_SHARED, "fuseblk", "autofs")  # each call waits for a server, which may never answer
_MOST_LINKS = 40  # that the kernel follows in one path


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
    served = {point for _, point, kind in _table() if kind.partition(".")[0] in _SERVED}
    return bool(served) and any(_enters(path, served) for path in paths)


def mount_id(path: str) -> int:
    """Return the number of the mount that a path lies on. No rename leads from one to another."""
    fd = os.open(path, os.O_PATH)
    try:
        with open(f"/proc/self/fdinfo/{fd}", "rb") as facts:
            return int(facts.read().partition(b"mnt_id:")[2].split()[0])
    finally:
        os.close(fd)


def _enters(path: str, mount_points: set[str]) -> bool:
    """Follow a path and its links a step at a time, and stop before any of these mount points."""
    if not os.path.isabs(path):
        path = os.path.join(os.getcwd(), path)
    here, steps, links = "/", path.split("/"), 0
    while steps and links <= _MOST_LINKS:
        there = os.path.normpath(os.path.join(here, steps.pop(0)))
        if there != "/" and there in mount_points:
            return True
        try:
            target = os.readlink(there)
        except OSError:  # it is no link, or is not there
            here = there
            continue
        links += 1
        steps = target.split("/") + steps
        here = "/" if os.path.isabs(target) else here
    return False


def _type(device: int) -> str:
    number = f"{os.major(device)}:{os.minor(device)}"
    return next((kind for each, _, kind in _table() if each == number), "")


def _table() -> list[tuple[str, str, str]]:
    """Return the device, the mount point and the type of each mount."""
    with open("/proc/self/mountinfo", "rb") as file:
        return _parse(file.read())


@lru_cache(maxsize=1)
def _parse(mountinfo: bytes) -> list[tuple[str, str, str]]:
    table = []
    for line in os.fsdecode(mountinfo).split("\n")[:-1]:
        fields = line.split(" ")
        point = re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), fields[4])
        table.append((fields[2], point, fields[fields.index("-") + 1]))
    return table
