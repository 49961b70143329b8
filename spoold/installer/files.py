"""The files that are installed. A checksum in the first line shows whether one was edited since."""

import hashlib
import os
import tempfile
from pathlib import Path

from spoold.config import trust

# Links to the sources in systemd/ and etc/. A wheel holds copies.
_SHIPPED = Path(__file__).with_name("shipped")


def shipped(name: str) -> str:
    """Return the text of a file that comes with spoold."""
    return (_SHIPPED / name).read_text(encoding="utf-8")


def put(path: str, text: str) -> str:
    """Write a file, unless the one that is there was edited. Return a line that says which."""
    content = _stamped(os.fsencode(text))
    if not os.path.lexists(path):
        _write(path, content)
        return f"wrote {path}"
    if not _is_untouched(path):
        return _kept(path)
    if Path(path).read_bytes() == content:
        return f"kept {path}: it is up to date"
    _write(path, content)
    return f"updated {path}"


def remove(path: str) -> str:
    """Remove a file, unless it was edited. Return a line that says which."""
    if not _is_untouched(path):
        return _kept(path)
    os.unlink(path)
    return f"removed {path}"


def link(path: str, command: str) -> str:
    """Make `path` another name of the command, unless it is some other file. Return what it did."""
    if os.path.lexists(path):
        if not _is_our_link(path):
            return _kept(path)
        if os.readlink(path) == command:
            return f"kept {path}: it is up to date"
    draft = f"{path}.{os.getpid()}"  # cron may want the old link at any moment
    try:
        trust.make_directory(os.path.dirname(path), 0o755)
        os.symlink(command, draft)
        os.rename(draft, path)
    except OSError as error:  # the service needs no link, and some hosts have a read-only /usr
        return f"could not link {path} to {command}: {error.strerror}"
    return f"linked {path} to {command}"


def unlink(path: str) -> str:
    """Remove a link that `link` made. Return what it did."""
    if not _is_our_link(path):
        return _kept(path)
    os.unlink(path)
    return f"removed {path}"


def _is_our_link(path: str) -> bool:
    return os.path.islink(path) and os.path.basename(os.readlink(path)) == "spoold"


def _kept(path: str) -> str:
    return f"kept {path}: it was edited, or is not from spoold install"


def _stamped(body: bytes) -> bytes:
    checksum = hashlib.sha256(body).hexdigest()[:16]
    stamp = f"# From spoold install ({checksum}). It keeps this file if you edit it.\n"
    return stamp.encode() + body


def _is_untouched(path: str) -> bool:
    if os.path.islink(path) or not os.path.isfile(path):  # a masked unit is a link
        return False
    content = Path(path).read_bytes()
    return content == _stamped(content.partition(b"\n")[2])


def _write(path: str, content: bytes) -> None:
    """Write a file whole or not at all: the next run would take half of one for an edit."""
    directory = os.path.dirname(path)
    trust.make_directory(directory, 0o755)
    fd, draft = tempfile.mkstemp(prefix=".spoold-", dir=directory)
    try:
        with open(fd, "wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(fd, 0o644)
            os.fsync(fd)
        os.rename(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
