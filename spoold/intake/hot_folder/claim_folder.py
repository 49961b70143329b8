"""The folder that holds a hot folder's claimed files: where it lies, and opening it.

Only the daemon can list it. Each file has a directory of its own there, whose name is a token.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from spoold.config import trust
from spoold.config.file import Queue
from spoold.errors import BadConfig
from spoold.intake import claim, fs, survey, walking
from spoold.intake.context import SpoolDir
from spoold.store.data_files import DataFile
from spoold.system import mounts
from spoold.system.io_thread import blocking


@blocking
def choose(spool: SpoolDir) -> str:
    """Return the path of the folder that files are now claimed into.

    An uploader who can rename it could lead a handler's $1 to any file. So it then lies in the
    nearest safe directory above the spool, if a rename can get there and no other host must.
    """
    queue, name = spool.queue, f"{spool.claim_prefix}files"
    if queue.backend == "local" and not _is_safe(queue, queue.spool):
        path = os.path.realpath(queue.spool)
        mount = mounts.mount_id(path)
        while path != "/" and mounts.mount_id(path := os.path.dirname(path)) == mount:
            if _is_safe(queue, path) and os.access(path, os.W_OK):
                return os.path.join(path, name)
    return os.path.join(queue.spool, name)


def of(file: DataFile) -> str:
    return os.path.dirname(os.path.dirname(file.path))


@contextmanager
def opened(path: str, *, create: bool) -> Iterator[int]:
    fd = _open(path, create)
    try:
        yield fd
    finally:
        fs.close(fd)


@blocking
def make_room(folder: int, token: str, uid: int) -> None:
    """Make the directory that holds one file. Its handler, who is this user, may write there."""
    with suppress(FileExistsError):
        os.mkdir(token, 0o700, dir_fd=folder)
    if uid != os.geteuid():
        os.chown(token, uid, -1, dir_fd=folder)


@blocking
def remove_if_empty(path: str) -> None:
    with suppress(OSError):
        os.rmdir(path)


@blocking
def tokens(path: str) -> list[str]:
    with suppress(FileNotFoundError), opened(path, create=False) as fd:
        return os.listdir(fd)
    return []


@blocking
def entries(path: str, token: str) -> list[str]:
    """Return the names in one file's directory."""
    with (
        suppress(FileNotFoundError),
        opened(path, create=False) as folder,
        walking.opened(folder, token) as fd,
    ):
        return os.listdir(fd)
    return []


@blocking
def move_whole(file: DataFile) -> None:
    """Rename a file's directory, which keeps it private, into the `.failed/` of its place."""

    def make(parent: int, name: str) -> None:
        os.mkdir(name, 0o755, dir_fd=parent)

    assert file.place
    above, name = os.path.split(os.path.dirname(os.path.dirname(file.place)))
    with (
        walking.opened_path(above) as parent,
        walking.opened(parent, name, make=make) as target,
        opened(of(file), create=False) as folder,
    ):
        os.rename(file.token, file.token, src_dir_fd=folder, dst_dir_fd=target)
        os.fsync(target)


@blocking
def _open(path: str, create: bool) -> int:
    above, name = os.path.split(path)
    parent = os.open(above, os.O_PATH | os.O_DIRECTORY)
    try:
        return claim.own_directory(parent, name, survey.CLAIMED_MODE, create)
    finally:
        os.close(parent)


def _is_safe(queue: Queue, directory: str) -> bool:
    """Tell whether the queue's user can reach what is in a directory, and nobody can swap it."""
    try:
        trust.require_safe_way(f"{directory}/name", queue.uid)
        trust.require_passable(directory, queue.uid, "a claimed file")
    except BadConfig:
        return False
    return True
