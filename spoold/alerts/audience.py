"""Who is alerted to a task's end or to a trouble: which hook runs, and who is mailed."""

import os
import shutil
from contextlib import suppress
from typing import NamedTuple

from spoold.config import accounts, keys
from spoold.config.file import DEFAULT_QUEUE, Config
from spoold.config.job import Job
from spoold.config.paths import SYSTEM, Paths
from spoold.model.options import merge
from spoold.model.task import Spec
from spoold.model.values import BadValue
from spoold.reporting import text
from spoold.store.alerts import Recipient

NO_SENDMAIL = "sendmail is not installed. Install a mail server, or set on_failure"

_NOBODY = 65534
_NO_SPEC = Spec({})


class Audience(NamedTuple):
    """The alert keys of a queue. A job's table may replace any of them, by its name."""

    uid: int  # whom the hook that was asked for runs as
    on_failure: str | None
    on_success: str | None
    mail_to: list[str] | None

    def mails_owners(self, paths: Paths) -> bool:
        """Tell whether a task's own user is mailed, as cron would mail them."""
        return self.mail_to is None and not self.on_failure and paths == SYSTEM

    def recipients(self, paths: Paths, owner: int, spec: Spec = _NO_SPEC) -> list[Recipient]:
        """Return who is mailed about a failure of this user's task, or about their trouble."""
        us = os.geteuid()
        if not self.mails_owners(paths):
            return [Recipient(us, address) for address in self.mail_to or ()]
        env = (spec.context.env if spec.context else {}) | spec.options.get("env", {})
        if "MAILTO" in env:
            with suppress(BadValue):  # it is sent as the user, who so gains no right to send mail
                return [Recipient(owner, address) for address in keys.addresses(env["MAILTO"])]
        return [Recipient(us, accounts.user_name(owner if accounts.account(owner) else us))]


def of(
    config: Config, queue_name: str, job: Job | None = None, hook: str = "on_failure"
) -> Audience:
    """Return the audience of a queue, or of a job's run in it.

    The default queue answers for one that has left the config. `hook` runs as the job's user if
    the job's own table sets it, and otherwise as the user of the job's queue.
    """
    default = config.queues[DEFAULT_QUEUE]
    queue = config.queues.get(queue_name, default)
    if job and job.alerts:
        queue = config.queue_of(job) if hook in job.alerts else config.queues[job.queue]
    found = Audience(queue.uid, queue.on_failure, queue.on_success, queue.mail_to)
    if job:
        found = found._replace(**job.alerts)
    if queue.fault and queue.user_name and not os.geteuid():
        # Its user may be missing. A hook that was written for that user must not run as root.
        is_inherited = found.on_failure == default.on_failure and not default.fault
        return found._replace(uid=default.uid if is_inherited else _NOBODY, on_success=None)
    return found


def of_output(config: Config, queue_name: str, job: Job, uid: int, spec: Spec) -> list[Recipient]:
    """Return who is mailed what a run of a job with `mail_output` prints."""
    who = of(config, queue_name, job)._replace(on_failure=None)
    if not job.inherit:
        who = who._replace(mail_to=job.alerts.get("mail_to"))
    # The job has asked for mail, so any daemon mails its user, as the system's does.
    return who.recipients(SYSTEM, uid, spec)


def sendmail() -> str | None:
    found = shutil.which("sendmail") or shutil.which("/usr/sbin/sendmail")
    return found and os.path.abspath(found)


def sendmail_to(to: Recipient) -> list[str]:
    """Return the command that takes a mail on its stdin."""
    return [sendmail() or "sendmail", "-i", to.address]


def is_still_mailed(config: Config, paths: Paths, address: str) -> bool:
    """Tell whether a config could have a report sent to this address."""
    for job in (each for each in config.jobs.values() if each.mail_output):
        queue = config.queue_of(job)
        spec = Spec(merge(queue.options, job.options))
        if any(to.address == address for to in of_output(config, job.queue, job, queue.uid, spec)):
            return True
    found = _all(config).values()
    return any(address in (each.mail_to or ()) or each.mails_owners(paths) for each in found)


def warning(config: Config, paths: Paths) -> str | None:
    """Return a sentence that says whose failures would reach nobody, and why. None if all would."""
    audiences = _all(config)
    hookless = {title: each for title, each in audiences.items() if not each.on_failure}
    mailed = {title for title, each in hookless.items() if each.recipients(paths, os.geteuid())}
    lacks_sendmail = bool(mailed) and not sendmail()
    unreached = [title for title in hookless if lacks_sendmail or title not in mailed]
    if not unreached:
        return None
    where = "" if len(unreached) == len(audiences) else f" in {text.some(unreached)}"
    why = NO_SENDMAIL if lacks_sendmail else "neither mail_to nor on_failure is set"
    return f"nobody would hear of a failure{where}: {why}."


def _all(config: Config) -> dict[str, Audience]:
    audiences = {f'queue "{name}"': of(config, name) for name in config.queues}
    for name, job in config.jobs.items():
        if job.alerts:
            audiences[f'job "{name}"'] = of(config, job.queue, job)
    return audiences
