"""The folder that holds a hot folder's claimed files: where it lies, and opening it.

Only the daemon can list it. Each file has a directory of its own there, whose name is a token.
"""

import os
from contextlib import suppress
from pathlib import PurePath

from spoold.config import trust
from spoold.config.file import Queue
from spoold.errors import BadConfig
from spoold.intake import fs, survey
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
        for above in map(str, PurePath(path).parents):
            if mounts.mount_id(above) != mount:
                break
            if _is_safe(queue, above) and os.access(above, os.W_OK):
                return os.path.join(above, name)
    return os.path.join(queue.spool, name)


def of(file: DataFile) -> str:
    return os.path.dirname(os.path.dirname(file.path))


def opened(path: str, *, create: bool = False) -> fs.Directory:
    return fs.open_own(None, path, survey.CLAIMED_MODE, create=create)


@blocking
def make_room(folder: int, token: str, uid: int) -> None:
    """Make the directory that holds one file. Its handler, who is this user, may write there."""
    with suppress(FileExistsError):
        os.mkdir(token, 0o700, dir_fd=folder)
    if uid != os.geteuid():
        os.chown(token, uid, -1, dir_fd=folder)


def listing(path: str, token: str = "") -> list[str]:
    """Return the tokens in a claim folder, or the names in the directory of one token."""
    with suppress(FileNotFoundError), opened(path) as folder, fs.open_below(folder, token) as fd:
        return fs.listdir(fd)
    return []


@blocking
def move_whole(file: DataFile) -> None:
    """Rename a file's directory, which keeps it private, into the `.failed/` of its place."""

    def make(parent: int, name: str) -> None:
        os.mkdir(name, 0o755, dir_fd=parent)

    assert file.place
    above, name = os.path.split(os.path.dirname(os.path.dirname(file.place)))
    with (
        fs.open_path(above) as parent,
        fs.open_below(parent, name, make=make) as target,
        opened(of(file)) as folder,
    ):
        os.rename(file.token, file.token, src_dir_fd=folder, dst_dir_fd=target)
        os.fsync(target)


def _is_safe(queue: Queue, directory: str) -> bool:
    """Tell whether the queue's user can reach what is in a directory, and nobody can swap it."""
    try:
        trust.require_safe_way(f"{directory}/name", queue.uid)
        trust.require_passable(directory, queue.uid, "a claimed file")
    except BadConfig:
        return False
    return True
