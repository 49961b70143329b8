"""Which file system a thing lies on."""

import os

_REMOTE = ("nfs", "nfs4", "cifs", "smb3", "9p", "ceph", "lustre", "fuse.glusterfs", "fuse.sshfs")
_SHARED = (*_REMOTE, "fuse", "virtiofs", "vboxsf", "gpfs", "beegfs", "gfs2", "ocfs2", "afs")


def remote_type(device: int) -> str | None:
    """Return the type of the file system with this `st_dev`, if it is a network's."""
    return kind if (kind := _type(device)) in _REMOTE else None


def is_shared(device: int) -> bool:
    """Tell whether a file system can change without this kernel's knowledge, and raise no event."""
    return _type(device).partition(".")[0] in _SHARED


def mount_id(path: str) -> int:
    """Return the number of the mount that a path lies on. No rename leads from one to another."""
    fd = os.open(path, os.O_PATH)
    try:
        with open(f"/proc/self/fdinfo/{fd}", "rb") as facts:
            return int(facts.read().partition(b"mnt_id:")[2].split()[0])
    finally:
        os.close(fd)


def _type(device: int) -> str:
    number = f"{os.major(device)}:{os.minor(device)}"
    with open("/proc/self/mountinfo", encoding="utf-8", errors="surrogateescape") as mounts:
        for line in mounts:
            if line.split(" ", 3)[2] == number:
                return line.partition(" - ")[2].split(" ")[0]
    return ""
