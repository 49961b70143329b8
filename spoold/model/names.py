"""What a file's name says."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import TypeGuard

_LEFTOVER = re.compile(
    r"(?s)#.*#|.*(~|\.(swp|tmp|part|filepart|crdownload|dpkg-.*|rpmnew|rpmsave|rpmorig))"
)
_NOT_FROM_BYTES = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")


def why_left_alone(name: str) -> str | None:
    if name.startswith("."):
        return "it is a dotfile"
    if name == "lost+found":
        return "it belongs to the file system"
    if _LEFTOVER.fullmatch(name):
        return "it is named like a backup or an unfinished file"
    return None


def is_batch(name: str) -> bool:
    return name.lower().endswith(".tasks")


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def is_id(pattern: str) -> bool:
    return pattern.isascii() and pattern.isdigit() and len(pattern) < 19


def among(pattern: str, names: Collection[str]) -> list[str]:
    """The name itself if it is there, so that `a[1].sh` can be asked for; else its matches."""
    if pattern in names:
        return [pattern]
    if not is_glob(pattern) or not is_task_name(pattern):
        return []
    return [name for name in names if fnmatchcase(name, pattern)]


def natural(name: str) -> list[str | int]:
    """A sort key that puts 2 before 10."""
    parts = re.split("([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def is_os_text(text: object) -> TypeGuard[str]:
    """Whether it can be a path, an argument or a variable."""
    return isinstance(text, str) and not _NOT_FROM_BYTES.search(text)


def is_task_name(name: object) -> TypeGuard[str]:
    return is_os_text(name) and 0 < len(name) <= 1024


def is_file_name(name: object) -> bool:
    if not is_task_name(name) or name in (".", "..") or "/" in name:
        return False
    return len(name.encode(errors="surrogateescape")) <= 255
