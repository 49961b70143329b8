"""What PAM gives the cron jobs of each user. A helper asks, so that no module can hang the loop."""

import glob
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from spoold.config import accounts
from spoold.config.file import DEFAULT_QUEUE
from spoold.model.launch import Limits
from spoold.process import helpers, limits
from spoold.process.spawn import INTERPRETER
from spoold.reporting.health import Health
from spoold.system.loop import Coroutine, Loop

_PATIENCE = 5.0
_LIFE = 300.0  # a module may read something other than the files below
_LOOK_INTERVAL = 0.2
# Only their times are read, to tell when an answer is out of date.
_SOURCES = (
    *("/etc/environment", "/etc/default/locale", "/etc/locale.conf", "/etc/login.defs"),
    *("/etc/passwd", "/etc/group", "/etc/pam.d", "/etc/pam.d/cron*", "/etc/pam.d/common-*"),
    *("/etc/security/limits.conf", "/etc/security/limits.d/*", "/etc/security/pam_env.conf"),
    *("/etc/shadow", "/etc/security/access.conf", "/etc/security/access.d/*"),
)


class Login(NamedTuple):
    env: dict[str, str]
    limits: Limits
    umask: int = 0o022
    nice: int = 0
    is_refused: bool = False  # cron would run no job of this account


class Logins:
    """Keeps PAM's last answer for each user, and asks again when that may be out of date.

    At most one helper runs for each user. The launcher holds a start back until it `is_current`.
    """

    def __init__(self, loop: Loop, health: Health, open_files: int) -> None:
        """`open_files` is the limit that the daemon had before it raised its own."""
        self._loop = loop
        self._health = health
        self._open_files = open_files
        own = limits.own()
        self._bare = Login({}, own | {"NOFILE": (open_files, own["NOFILE"][1])})
        self._answers: dict[int, Login] = {}
        self._good_until: dict[int, float] = {}
        self._asking: set[int] = set()
        self._sources: list[tuple[str, int]] = []
        self._next_look = 0.0

    def get(self, uid: int) -> Login:
        """Return the last answer for a user, or a login that adds nothing."""
        return self._answers.get(uid, self._bare)

    def is_current(self, uid: int, answered: Callable[[], None]) -> bool:
        """Tell whether `get` is up to date. If not, ask, and call back within a few seconds."""
        now = time.monotonic()
        if now >= self._next_look:
            self._next_look = now + _LOOK_INTERVAL
            sources = _sources()
            if sources != self._sources:
                self._sources = sources
                self._good_until.clear()
        if now < self._good_until.get(uid, 0):
            return True
        if uid not in self._asking:
            self._asking.add(uid)
            self._loop.begin(self._ask(uid, answered))
        return False

    def _ask(self, uid: int, answered: Callable[[], None]) -> Coroutine:
        yield None  # out of the caller's transaction
        user, sources = accounts.user_name(uid), self._sources
        subject = f"asking PAM about {user}"
        command = [*INTERPRETER, "pam", str(self._open_files), user]
        try:
            answer = yield from helpers.run(self._loop, command, _PATIENCE, env={})
            self._answers[uid] = Login(*json.loads(answer.stdout))
            self._health.clear(subject)
        except (OSError, ValueError) as error:
            problem = error.strerror if isinstance(error, OSError) else "it gave no answer"
            outcome = "its last answer stands" if uid in self._answers else "tasks start without"
            remedy = "Check the modules in /etc/pam.d/cron"
            message = f"{problem}, so {outcome}. {remedy}."
            self._health.report(subject, message, lasting=2 * _LIFE, queue=DEFAULT_QUEUE)
        if sources is self._sources:
            self._good_until[uid] = time.monotonic() + _LIFE
        self._asking.remove(uid)
        answered()


def _sources() -> list[tuple[str, int]]:
    found = []
    for pattern in _SOURCES:
        for path in glob.glob(pattern) if "*" in pattern else [pattern]:
            with suppress(OSError):
                found.append((path, os.stat(path).st_ctime_ns))
    return found
