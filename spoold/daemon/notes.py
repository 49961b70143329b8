"""The notes of `spoold check`: what is allowed, and is more likely a slip than meant."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from spoold.alerts import audience
from spoold.config import accounts, links, toml_files
from spoold.config.file import Config, Queue
from spoold.config.job import Job
from spoold.config.paths import Paths
from spoold.jobs import source
from spoold.jobs.programs import Needed, needed_by
from spoold.model.options import Settings, merge
from spoold.model.task import Spec
from spoold.reporting.text import duration
from spoold.scheduler.launcher import search_path

_NAMES_ITS_FILE = re.compile(r"\$\{?[1@*]")
# A shell whose commands we can read, and that reads no profile which could change the PATH.
_PLAIN_SHELL = re.compile(r"(\S*/)?(ba|da)?sh( -[eux]*o? ?(pipefail)?)*")
# The properties of a service that change where its programs are found.
_MOVES_FILES = re.compile("Root|Bind|Mount|Extension|EnvironmentFile|WorkingDir|ExecSearchPath")
_A_WEEK_OF_RUNS = 8  # of a daily job, which may rest at the weekend
_PEOPLE = range(1000, 60_000)  # the uids that useradd gives them


def notes(paths: Paths, config: Config) -> Iterator[str]:
    """Yield a sentence for each such thing."""
    for path in toml_files.unread(paths):
        yield f"{path} is not read, since its name does not end in .toml."
    for name, queue in config.queues.items():
        if queue.hot_folder and not _NAMES_ITS_FILE.search(queue.hot_folder.handler):
            yield f'the handler of queue "{name}" does not use its file. Add "$1" to it.'
    yield from _merged_commands(config)
    yield from _missing_files(config)
    for name, job in config.jobs.items():
        uid = config.queue_of(job).uid
        if job.command and job.owner not in (None, uid):
            yield (
                f'job "{name}" runs as {accounts.user_name(uid)}, and not as its owner, '
                f'{job.owner_name}. To run it as that user, set "user" in place of "owner".'
            )
        if misfit := _expect_misfit(job):
            yield f'job "{name}" {misfit}'
    if warning := audience.warning(config, paths):
        yield warning
    elif not audience.sendmail() and _asks_for_mail(config):
        yield "the config asks for mail, and sendmail is not installed. Install a mail server."
    yield from _unread_mailboxes(paths, config)


def _merged_commands(config: Config) -> Iterator[str]:
    """Name each job that two files give a command, as the imports of two equal crontabs do."""
    homes: dict[str, str] = {}
    for path, text in config.texts.items():
        for name, table in toml_files.parse(text).get("jobs", {}).items():
            if "command" in table and homes.setdefault(name, path) != path:
                yield (
                    f'job "{name}" has a "command" in {homes[name]} and in {path}. '
                    "They are one job, and only the last command runs. For two, rename one."
                )


def _expect_misfit(job: Job) -> str | None:
    if not job.schedule or not job.expect:
        return None
    runs = [*pairwise(job.schedule.upcoming(time.time(), _A_WEEK_OF_RUNS))]
    if not runs:
        return 'will be overdue, since it runs only after a boot. Remove "expect".'
    delay, brief = job.options.get("delay", 0), job.expect / 100
    for earlier, later in runs:  # suppose that a brief run is followed by one twice as long
        end = later + delay + 2 * brief
        if job.overdue_at(earlier + delay + brief, end) < end:
            gap = duration(later - earlier)
            return f'will be overdue before a run can end, with {gap} between two. Raise "expect".'
    gap = duration(shortest := min(later - earlier for earlier, later in runs))
    if job.expect < shortest:
        return f'has {gap} between two runs, so its shorter "expect" counts from each due time.'
    return None


def _missing_files(config: Config) -> Iterator[str]:
    usual = _pam_path()
    wanted = []
    for title, needed, settings in _all_needed(config):
        directories = (settings.get("env", {}).get("PATH") or usual).split(":")
        places = {os.path.join(each, needed.name) for each in directories}
        wanted.append((title, needed, places))
    # A place that is relative, or whose mount does not answer, may hold anything.
    known = links.real_paths(each for *_, places in wanted for each in places if each[0] == "/")
    for title, needed, places in wanted:
        if places <= known.keys() and (problem := _problem(needed, places)):
            yield f"{title} will fail, since {needed.name} {problem}."


def _problem(needed: Needed, places: set[str]) -> str | None:
    problem = "does not exist" if "/" in needed.name else "is not on its PATH"
    for path in places:
        try:
            if os.stat(path).st_mode & 0o111 or needed.kind == "file":
                return None
            problem = "is not executable"
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:  # its user may see what we cannot, as on NFS
            return None
    return problem


def _all_needed(config: Config) -> Iterator[tuple[str, Needed, Settings]]:
    """Yield who needs which file, under which options."""
    hooks: dict[str, str] = {}  # the title of each, so that an inherited one is named once
    for name, queue in config.queues.items():
        if queue.hot_folder and _sees_our_files(queue):
            for each in _of_command(queue.command_shell, queue.hot_folder.handler, queue.options):
                yield f'the handler of queue "{name}"', each, queue.options
        for key in ("on_failure", "on_success"):
            hooks.setdefault(getattr(queue, key) or "", f'{key} of queue "{name}"')
    for name, job in config.jobs.items():
        queue = config.queue_of(job)
        if job.command and _sees_our_files(queue):
            settings = merge(queue.options, job.options)
            found = _of_command(job.shell or queue.command_shell, job.command, settings)
            if job.shell and not job.shell[0].startswith("."):
                found.append(Needed(job.shell[0]))
            elif source.is_batch(job.command):
                found = [Needed(job.command, "file")]
            if settings.get("cwd", "").startswith("/"):
                found.append(Needed(settings["cwd"], "file"))
            yield from ((f'job "{name}"', each, settings) for each in found)
        for key in ("on_failure", "on_success"):
            hooks.setdefault(job.alerts.get(key) or "", f'{key} of job "{name}"')
    for hook, title in hooks.items():
        yield from ((title, each, {}) for each in needed_by(hook, cwd=None))


def _sees_our_files(queue: Queue) -> bool:
    return queue.backend == "local" and not any(map(_MOVES_FILES.match, queue.systemd))


def _of_command(shell: list[str], command: str, settings: Settings) -> list[Needed]:
    if not _PLAIN_SHELL.fullmatch(" ".join(shell)) or "BASH_ENV" in settings.get("env", {}):
        return []
    return [*dict.fromkeys(needed_by(command, settings.get("cwd")))]


def _pam_path() -> str:
    """Return the PATH of a drop. Asking PAM would open a session, so read its usual source."""
    added = re.findall(r"""(?m)^(?:export )?PATH=["']?([^"'\n]*)""", _text("/etc/environment"))
    return search_path(":".join(added))


def _asks_for_mail(config: Config) -> bool:
    by_jobs = any(job.mail_output or job.alerts.get("mail_to") for job in config.jobs.values())
    return by_jobs or any(queue.mail_to for queue in config.queues.values())


def _unread_mailboxes(paths: Paths, config: Config) -> Iterator[str]:
    """Name what mails its failures, by default, to a system account that forwards nothing."""
    senders = [(f'queue "{n}"', queue, None) for n, queue in config.queues.items()]
    jobs = [(f'job "{n}"', config.queue_of(j), j) for n, j in config.jobs.items() if j.user_name]
    aliases = re.findall(r"(?m)^([\w.-]+)\s*:", _text("/etc/aliases"))
    for title, queue, job in [*senders, *jobs]:
        account = accounts.account(queue.uid)
        if not account or queue.uid == 0 or queue.uid in _PEOPLE or account.name in aliases:
            continue
        who = audience.of(config, queue.name, job)
        spec = Spec(merge(queue.options, job.options if job else {}))
        mailed = [each.address for each in who.recipients(paths, queue.uid, spec)]
        if who.mails_owners(paths) and mailed == [account.name]:
            yield (
                f"failures of {title} are mailed to the system account {account.name}, "
                'whose mail nobody may read. Set "mail_to", or give it an alias in /etc/aliases.'
            )


def _text(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text("utf-8", errors="replace")
    return ""
