"""Asking PAM what a cron job of some user would get: variables, limits, umask and niceness.

PAM's modules change the process that calls them, and may hang, so this runs in one of its own.
"""

import ctypes
import json
import os
import tempfile
from itertools import takewhile

from spoold.process import limits

_SERVICES = ("cron", "crond")  # as Debian and Red Hat name it
_FALLBACK = """
session optional pam_env.so
session optional pam_env.so envfile=/etc/default/locale
session optional pam_limits.so
"""
_SILENT, _ESTABLISH_CREDENTIALS, _CONVERSATION_ERROR = 0x8000, 0x2, 19
# These describe the session itself, which is over before any task starts.
_SESSION_ONLY = ("XDG_SESSION_", "XDG_RUNTIME_DIR=", "DBUS_SESSION_BUS_ADDRESS=")


def report(user: str) -> None:
    """Print the answer as JSON. A host that has no PAM adds nothing."""
    nice = os.nice(0)
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # a module may print
    try:
        pam = ctypes.CDLL("libpam.so.0", os.RTLD_GLOBAL)
    except OSError:
        variables = []
    else:
        variables = _open_session(pam, os.fsencode(user))
    env = dict(each.partition("=")[::2] for each in variables if not each.startswith(_SESSION_ONLY))
    new_nice = os.nice(0)
    with answer:
        json.dump([env, limits.own(), os.umask(0), 0 if new_nice == nice else new_nice], answer)


def _open_session(pam: ctypes.CDLL, user: bytes) -> list[str]:
    """Open and close a session, and return its variables. A module that fails stops no other."""
    handle = ctypes.c_void_p()
    refuse = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: _CONVERSATION_ERROR)  # nobody can be asked
    conversation = (ctypes.c_void_p * 2)(ctypes.cast(refuse, ctypes.c_void_p))
    arguments = user, conversation, ctypes.byref(handle)
    if service := next((s for s in _SERVICES if os.path.exists(f"/etc/pam.d/{s}")), None):
        pam.pam_start(service.encode(), *arguments)
    else:  # cron is not installed
        with tempfile.TemporaryDirectory() as directory:
            with open(f"{directory}/spoold", "w", encoding="ascii") as file:
                file.write(_FALLBACK)
            pam.pam_start_confdir(b"spoold", *arguments[:2], directory.encode(), arguments[2])
    pam.pam_setcred(handle, _ESTABLISH_CREDENTIALS | _SILENT)
    pam.pam_open_session(handle, _SILENT)
    pam.pam_getenvlist.restype = ctypes.POINTER(ctypes.c_char_p)
    variables = [*map(os.fsdecode, takewhile(bool, pam.pam_getenvlist(handle) or ()))]
    pam.pam_close_session(handle, _SILENT)
    pam.pam_end(handle, 0)
    return variables
