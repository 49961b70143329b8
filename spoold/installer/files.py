"""The files that are installed. A checksum in the first line shows whether one was edited since."""

import hashlib
import os
import tempfile
from pathlib import Path

from spoold.config import trust

# Links to the sources in systemd/ and etc/. A wheel holds copies.
_SHIPPED = Path(__file__).with_name("shipped")


def shipped(name: str) -> str:
    return (_SHIPPED / name).read_text(encoding="utf-8")


def put(path: str, text: str) -> str:
    """Returns what it did."""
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
    """Returns what it did."""
    if not _is_untouched(path):
        return _kept(path)
    os.unlink(path)
    return f"removed {path}"


def _kept(path: str) -> str:
    return f"kept {path}: it was edited, or is not from spoold install"


def _stamped(body: bytes) -> bytes:
    checksum = hashlib.sha256(body).hexdigest()[:16]
    return (
        f"# From spoold install ({checksum}). It keeps this file if you edit it.\n".encode() + body
    )


def _is_untouched(path: str) -> bool:
    if os.path.islink(path) or not os.path.isfile(path):  # a masked unit is a link
        return False
    content = Path(path).read_bytes()
    return content == _stamped(content.partition(b"\n")[2])


def _write(path: str, content: bytes) -> None:
    """Whole or not at all, or the next run would take what a full disk left for an edit."""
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
