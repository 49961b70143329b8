"""Asking PAM what a cron job of some user would get: variables, limits, umask and niceness,
or a refusal.

PAM's modules change the process that calls them, and may hang, so this runs in one of its own.
"""

import ctypes
import json
import os
import pwd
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
_TTY = 3
# Permission denied, failed authentication, a password that must be changed, an expired account
# and an expired password. Any other status says that PAM could not tell.
_REFUSALS = (6, 7, 12, 13, 27)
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
        variables, is_refused = list[str](), False
    else:
        variables, is_refused = _open_session(pam, user)
    env = dict(each.partition("=")[::2] for each in variables if not each.startswith(_SESSION_ONLY))
    new_nice = 0 if os.nice(0) == nice else os.nice(0)
    with answer:
        json.dump([env, limits.own(), os.umask(0), new_nice, is_refused], answer)


def _open_session(pam: ctypes.CDLL, user: str) -> tuple[list[str], bool]:
    """Open and close a session. Return its variables, and whether the account is refused.

    A module that fails stops no other.
    """
    is_refused = False
    handle = ctypes.c_void_p()
    refuse = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: _CONVERSATION_ERROR)  # nobody can be asked
    conversation = (ctypes.c_void_p * 2)(ctypes.cast(refuse, ctypes.c_void_p))
    arguments = os.fsencode(user), conversation, ctypes.byref(handle)
    if service := next((s for s in _SERVICES if os.path.exists(f"/etc/pam.d/{s}")), None):
        pam.pam_start(service.encode(), *arguments)
        pam.pam_set_item(handle, _TTY, b"cron")  # the origin that access.conf knows it by
        is_refused = _can_be_refused(user) and pam.pam_acct_mgmt(handle, _SILENT) in _REFUSALS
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
    return variables, is_refused


def _can_be_refused(user: str) -> bool:
    """Tell whether PAM's word counts. Only root can read all that its modules go by."""
    try:
        return os.geteuid() == 0 and pwd.getpwnam(user).pw_uid != 0
    except KeyError:  # its tasks fail, and say that the user is gone
        return False
