"""What in a spool counts as a drop, and what is left alone."""

import os
import stat
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from spoold.config.file import Queue
from spoold.config.hot_folder import HotFolder
from spoold.guard import Protection, copies
from spoold.model.names import is_deleted, is_task_name, why_left_alone
from spoold.system.io_thread import blocking

REJECTED = ".rejected"
# The mode of the directory that holds a hot folder's claimed files. It cannot be listed, and the
# sticky bit marks it as ours whatever an uploader renames it to.
CLAIMED_MODE = 0o1711
MAX_DEPTH = 200

_MOST_OFFLINE = 100_000


class Survey(NamedTuple):
    """What lies in a spool directory."""

    drops: Collection[str]
    left_alone: dict[str, str]  # with the reason for each
    protection: Protection | None = None
    was_used: bool = False  # this daemon has taken a file from it


class Empty(str):
    """The reason for leaving alone a script that may yet be written."""


class PastLimit(str):
    """A reason for leaving something alone that its uploader cannot expect, and so a trouble."""


@blocking
def look(
    queue: Queue, directory: int, path: str, is_directory: bool
) -> os.stat_result | str | None:
    """Return the status of a drop or of a directory to search, or why it is left alone.

    `path` is relative to the spool, and `directory` is its parent. None means that it is gone, or
    is spoold's own.
    """
    name = path.rpartition("/")[2]
    try:
        if queue.hot_folder:
            return _look_at_data(queue.hot_folder, directory, path, name, is_directory)
        if name.startswith(copies.PREFIX) or name == REJECTED:
            return os.lstat(name, dir_fd=directory) if copies.parse(name) else None
        if why := why_left_alone(name):
            return why
        status = os.lstat(name, dir_fd=directory)
    except OSError:
        return None
    return Empty("it is empty") if stat.S_ISREG(status.st_mode) and not status.st_size else status


def _look_at_data(
    folder: HotFolder, directory: int, path: str, name: str, is_directory: bool
) -> os.stat_result | str | None:
    if name.startswith(copies.PREFIX) or path in destinations(folder):
        return None
    why = why_left_alone(name, is_data=True) if is_directory else why_unwanted(folder, path, name)
    if why:
        return why
    if not is_task_name(path) or path.count("/") + is_directory > MAX_DEPTH:
        return PastLimit(f"its path is over 1,024 characters long, or {MAX_DEPTH} levels deep")
    status = os.lstat(name, dir_fd=directory)
    if stat.S_ISDIR(status.st_mode):
        if status.st_uid == os.geteuid() and stat.S_IMODE(status.st_mode) == CLAIMED_MODE:
            return PastLimit("it holds claimed files, and someone has renamed it")
        is_mount = status.st_dev != os.fstat(directory).st_dev
        return PastLimit("it is on another file system") if is_mount else status
    if not stat.S_ISREG(status.st_mode):
        return "it is a link, a FIFO, a socket or a device"
    if folder.marker and not has_marker(folder, directory, name):
        return f"its {folder.marker} marker is not there yet"
    return status


def why_unwanted(folder: HotFolder, path: str, name: str) -> str | None:
    """Say why a hot folder takes no file of this name."""
    if folder.marker and name.endswith(folder.marker):
        return "it is a marker, and is taken with its file"
    why = why_left_alone(name, is_data=True)
    if is_deleted(name):
        return why
    for glob in folder.match:
        subject = path if "/" in glob else name
        # A glob such as *.tmp asks for what would otherwise pass as temporary.
        if fnmatchcase(subject.lower(), glob.lower()) and (not why or why_left_alone(glob)):
            return None
    return why or ("its name does not match" if folder.match else None)


@blocking
def has_marker(folder: HotFolder, directory: int, name: str) -> bool:
    with suppress(OSError):
        return stat.S_ISREG(os.lstat(name + folder.marker, dir_fd=directory).st_mode)
    return False


@cache
def destinations(folder: HotFolder) -> set[str]:
    return {os.path.normpath(each) for each in (folder.directory_for(True), folder.failed)}


@blocking
def from_disk(queue: Queue) -> Survey:
    """Read a spool that no daemon keeps track of."""
    if not queue.spool:
        return Survey([], {})
    drops: list[str] = []
    left_alone: dict[str, str] = {}
    with suppress(OSError):
        for parent, directories, files, fd in os.fwalk(f"{queue.spool}/"):
            entries = [(name, False) for name in files] + [(name, True) for name in directories]
            directories.clear()
            for name, is_directory in entries:
                path = os.path.join(parent, name).removeprefix(f"{queue.spool}/")
                seen = look(queue, fd, path, is_directory)
                if isinstance(seen, str):
                    left_alone[path] = seen
                elif seen and queue.hot_folder and stat.S_ISDIR(seen.st_mode):
                    directories.append(name)
                elif seen:
                    drops.append(copy.name if (copy := copies.parse(path)) else path)
            if len(drops) + len(left_alone) > _MOST_OFFLINE:
                break
    return Survey(drops, left_alone)
