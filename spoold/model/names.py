"""What a file's name says."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TypeGuard

# Patterns are compiled at their first use, since every command loads this module.
_UNFINISHED = r"(?is)#.*#|~\$.*|.*(~|\.(sw[op]|te?mp|part|partial|filepart|crdownload|uploading))"
_SET_ASIDE = r"(?is).*\.(bak|old|orig|disabled|dpkg-.*|ucf-.*|rpmnew|rpmsave|rpmorig)"
# What Windows, macOS and NASes put into a shared directory by themselves, in lower case.
_LITTER = {
    *("thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
    *("@eadir", "#recycle", "#snapshot", "@recycle", "@recently-snapshot", "~snapshot"),
    *("lost+found", "network trash folder", "temporary items", "icon\r"),
}
_DELETED = r"\.(nfs|fuse_hidden)[0-9a-f]{8,}"
_CRON_LINE = r"(?s)(.+)@[0-9a-f]{8}"
_NOT_FROM_BYTES = r"[\0\ud800-\udc7f\udd00-\udfff]"


@lru_cache(1024)  # each of a file's events asks
def why_left_alone(name: str, *, is_data: bool = False) -> str | None:
    """Say why a file of this name is not taken. Data may well be named like a backup."""
    if name.startswith("."):
        return "it is a dotfile"
    if name.lower() in _LITTER:
        return "it belongs to the file system, a file server or a desktop"
    if re.fullmatch(_UNFINISHED, name):
        return "it is named like a temporary or an unfinished file"
    if not is_data and re.fullmatch(_SET_ASIDE, name):
        return "it is named like a backup or a disabled script"
    return None


def is_deleted(name: str) -> bool:
    """Tell whether this is what NFS or FUSE calls a deleted file that someone still has open."""
    return bool(re.fullmatch(_DELETED, name))


def is_batch(name: str) -> bool:
    return name.lower().endswith(".tasks")


def of_cron_line(program: str, digest: str) -> str:
    """Return the default name of a line of a crontab, such as `backup.sh@3fa9c012`."""
    return f"{program}@{digest[:8]}"


def cron_program(name: str) -> str | None:
    """Return the program in the default name of a line of a crontab, if this is one."""
    found = "@" in name and re.fullmatch(_CRON_LINE, name)
    return found[1] if found else None


def is_glob(pattern: str) -> bool:
    return any(character in pattern for character in "*?[")


def is_id(pattern: str) -> bool:
    return pattern.isascii() and pattern.isdigit() and len(pattern) < 19


def among(pattern: str, names: Collection[str]) -> list[str]:
    """Return the names that match. One that is there, such as `a[1].sh`, matches only itself."""
    if pattern in names:
        return [pattern]
    if not is_glob(pattern) or not is_task_name(pattern):
        return []
    return [name for name in names if fnmatchcase(name, pattern)]


def natural(name: str) -> list[str | int]:
    """Return a sort key that puts 2 before 10."""
    parts: list[str | int] = [*re.split("([0-9]+)", name)]
    parts[1::2] = map(int, parts[1::2])
    return parts


def is_os_text(text: object) -> TypeGuard[str]:
    """Tell whether a value can be a path, an argument or a variable."""
    return isinstance(text, str) and not re.search(_NOT_FROM_BYTES, text)


def is_task_name(name: object) -> TypeGuard[str]:
    return is_os_text(name) and 0 < len(name) <= 1024


def is_file_name(name: object) -> bool:
    if not is_task_name(name) or name in (".", "..") or "/" in name:
        return False
    return len(name.encode(errors="surrogateescape")) <= 255
