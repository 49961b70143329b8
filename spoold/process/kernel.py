"""What a parent of other people's processes needs, and Python's own modules lack."""

import ctypes
import signal

# Python ignores these, and a child would inherit that.
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)

_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36
_prctl = ctypes.CDLL(None).prctl


def set_name(name: bytes) -> None:
    _prctl(_PR_SET_NAME, name)


def adopt_orphans() -> None:
    """A descendant whose parent dies becomes our child, and not init's."""
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
