"""The one alert that needs no state: that others are held up, as when the state's disk is full.

Every other alert is stored first, and its hook and its mail are tasks. This one runs them directly.
"""

import os
import time
from contextlib import suppress

from spoold.alerts import audience, hooks, mime, report
from spoold.config import accounts
from spoold.config.file import DEFAULT_QUEUE, default_shell
from spoold.config.paths import Paths
from spoold.process import helpers
from spoold.reporting import journal
from spoold.reporting.health import Alarm, Health
from spoold.scheduler import dispatcher
from spoold.scheduler.launcher import search_path
from spoold.scheduler.queues import Queues
from spoold.system.loop import Coroutine, Loop, Steps

STORING = "storing alerts"  # the subject of a trouble

_SUBJECTS = (dispatcher.STATE, STORING, dispatcher.STARTING_HOOKS)
_ALERT_AFTER = 10.0
_AFTER_ALERT, _AFTER_FAILURE = 86400.0, 600.0  # until the next


class Outage:
    """Alerts the default queue's audience to a lasting trouble that holds all other alerts up.

    It holds when it last saw none, and when it may next alert. The service calls `look` every few
    seconds.
    """

    def __init__(self, loop: Loop, queues: Queues, paths: Paths, health: Health) -> None:
        self._loop = loop
        self._queues = queues
        self._paths = paths
        self._health = health
        self._in_order_at = self._quiet_until = time.monotonic()

    def look(self) -> None:
        now = time.monotonic()
        if not (troubles := self._health.troubles(_SUBJECTS)):
            self._in_order_at = now
        elif now > max(self._in_order_at + _ALERT_AFTER, self._quiet_until):
            self._quiet_until = now + _AFTER_FAILURE
            alarm = Alarm("alerts are held up", troubles[0], DEFAULT_QUEUE, None, "trouble")
            self._loop.begin(self._alert(alarm))

    def _alert(self, alarm: Alarm) -> Coroutine:
        who, message = audience.of(self._queues.config, alarm.queue), report.of_alarm(alarm)
        if who.on_failure:
            hook = [default_shell(), "-c", who.on_failure]
            if not (yield from self._run(alarm, who.uid, hook, message.body.encode())):
                who = who._replace(on_failure=None)
        for to in who.recipients(self._paths, os.geteuid()):
            mail = mime.as_mail(message, accounts.user_name(to.sender), to.address)
            yield from self._run(alarm, to.sender, audience.sendmail_to(to), mail)

    def _run(self, alarm: Alarm, uid: int, argv: list[str], stdin: bytes) -> Steps[bool]:
        """Run a hook or sendmail as a user, and tell whether it has succeeded."""
        if account := accounts.account(uid):
            env = self._paths.environment | report.variables(report.stand_in(alarm))
            env |= {"HOME": account.home, "USER": account.name, "PATH": search_path("")}
            user = None if uid == os.geteuid() else account.identity
            with suppress(OSError):
                done = yield from helpers.run(self._loop, argv, hooks.TIMEOUT, env, stdin, user)
                if done.status == 0:
                    self._quiet_until = time.monotonic() + _AFTER_ALERT
                    return True
        journal.error(f"alerts are held up, and {argv[0]} has failed to say so")
        return False
