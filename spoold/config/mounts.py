"""Which file system a thing lies on."""

import os

_REMOTE = ("nfs", "nfs4", "cifs", "smb3", "9p", "ceph", "lustre", "fuse.glusterfs", "fuse.sshfs")


def remote_type(device: int) -> str | None:
    """The type of the file system with this `st_dev`, if it is one that other hosts can write."""
    number = f"{os.major(device)}:{os.minor(device)}"
    with open("/proc/self/mountinfo", encoding="utf-8", errors="surrogateescape") as mounts:
        for line in mounts:
            if line.split(" ")[2] == number:
                kind = line.partition(" - ")[2].split(" ")[0]
                return kind if kind in _REMOTE else None
    return None
