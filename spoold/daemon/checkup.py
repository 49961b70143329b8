"""`spoold check`: what would stop the daemon, or make it work badly. It changes nothing."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from functools import partial
from shlex import quote

from spoold.backends.interface import Backend
from spoold.backends.kinds import make_backends
from spoold.backends.local import systemd
from spoold.config import accounts, links, toml_files, trust
from spoold.config.file import Config, Queue
from spoold.config.job import Job
from spoold.config.paths import SYSTEM, Paths
from spoold.daemon import startup
from spoold.errors import BadConfig, NotAllowed, Refusal
from spoold.intake import directory
from spoold.intake.watch import require_inotify
from spoold.model import options
from spoold.reporting.health import Health
from spoold.reporting.text import count
from spoold.store import migrations, tasks
from spoold.store.database import Database
from spoold.system import mounts
from spoold.system.loop import Loop


def faults(paths: Paths, config: Config) -> Iterator[Refusal]:
    """Yield every fault that is found. Each says how to mend it."""
    startup.require_host()  # at once: an SQLite that is too old would call a sound state damaged
    if hung := _hung_paths(config):  # the checks below would hang on them
        yield from (BadConfig(links.no_answer(path)) for path in hung)
        return
    for check in _checks(paths, config):
        try:
            check()
        except NotAllowed as refusal:
            # The rest would take the caller for the daemon's user, and advise a chown to match.
            yield refusal
            return
        except Refusal as fault:
            yield fault
        except OSError as error:
            yield BadConfig(f"{error.filename or paths.state}: {error.strerror}.")
    yield from (BadConfig(f'job "{j.name}": {j.fault}') for j in config.jobs.values() if j.fault)


def _hung_paths(config: Config) -> list[str]:
    """Return the paths in a config whose mounts do not answer."""
    queues = config.queues.values()
    spools = [path for queue in queues for path in queue.directories]
    words = [job.command for job in config.jobs.values()]
    words += [word for queue in queues for word in (queue.shell[0], queue.slurm.directory)]
    others = [word for word in words if word and os.path.isabs(word)]
    answers = config.real_paths | links.real_paths(others)
    return [path for path in [*spools, *others] if path not in answers]


def _checks(paths: Paths, config: Config) -> Iterator[Callable[[], object]]:
    yield partial(startup.inspect, paths)
    yield partial(_state_is_local, paths)
    yield partial(_state_has_room, paths)
    for path, mode in {**paths.modes, paths.database: 0o600, paths.last_config: 0o600}.items():
        yield partial(_is_private, path, mode)
    yield partial(_state_is_whole, paths)
    yield partial(_no_task_is_stranded, paths, config)
    yield require_inotify
    backends = make_backends(Loop(), paths, lambda *_: None, Health(), 0)
    for queue in config.queues.values():
        if queue.fault:
            yield partial(require_accounts, paths, queue)
            continue
        yield partial(directory.inspect, queue)
        yield partial(_shell_exists, queue)
        yield partial(_script_is_reachable, paths, queue)
        yield partial(backends[queue.backend].examine, queue)
    for job in config.jobs.values():
        yield partial(_job_can_run, job, config.queue_of(job), backends)


def require_accounts(paths: Paths, queue: Queue) -> None:
    """Raise a Refusal if a queue names a user or a group that does not exist."""
    if queue.fault:
        raise BadConfig(f'{toml_files.somewhere(paths)}: queue "{queue.name}": {queue.fault}')


def stranded(queue: str, number: int) -> str:
    """Word the fault of a queue that has left the config while it has queued tasks."""
    return (
        f'there is no queue "{queue}" in the config, and {count(number, "task")} of it '
        f"cannot start. Put it back, or run: spoold cancel --state queued --queue {quote(queue)}"
    )


def require_ours(paths: Paths) -> None:
    """Refuse to check another user's own daemon, which the advice about owners would break."""
    with suppress(OSError):
        owners = {os.stat(path).st_uid for path in (paths.state, paths.daemon_lock)}
        if paths != SYSTEM and len(owners) == 1 and (owner := owners.pop()) != os.geteuid():
            name = accounts.user_name(owner)
            raise NotAllowed(f"{paths.state} is served by {name}. Run the check as that user.")


def _state_is_local(paths: Paths) -> None:
    if kind := mounts.remote_type(os.stat(trust.nearest_existing(paths.state)).st_dev):
        raise BadConfig(
            f"{paths.state} is on {kind}, where the database's locks and syncs cannot be trusted. "
            "Put it on a local disk."
        )


def _state_has_room(paths: Paths) -> None:
    disk = os.statvfs(trust.nearest_existing(paths.state))
    if disk.f_flag & os.ST_RDONLY:
        raise BadConfig(f"{paths.state} is on a read-only disk. Mount it read-write.")
    if disk.f_blocks and not (disk.f_bavail if os.geteuid() else disk.f_bfree):
        raise BadConfig(f"{paths.state} is on a full disk. Make room there.")


def _is_private(path: str, mode: int) -> None:
    if os.path.exists(path) and os.stat(path).st_mode & 0o077 & ~mode:
        raise BadConfig(f"{path} is open to other users. Run: chmod {mode:o} {quote(path)}")


def _state_is_whole(paths: Paths) -> None:
    if os.access(paths.database, os.R_OK):
        migrations.verify(paths)


def _no_task_is_stranded(paths: Paths, config: Config) -> None:
    if not os.access(paths.database, os.R_OK):
        return
    with closing(Database(paths.database, writable=False)) as db:
        queued = tasks.queued_counts(db)
    if lost := [stranded(name, queued[name]) for name in queued if name not in config.queues]:
        raise BadConfig(f"{paths.config}: {'; and '.join(lost)}")


def _job_can_run(job: Job, queue: Queue, backends: Mapping[str, Backend]) -> None:
    if os.geteuid() and job.user not in (None, os.geteuid()):
        raise BadConfig(f'job "{job.name}" runs as {job.user_name}, so the daemon must be root.')
    try:
        backends[queue.backend].check(queue, job.options)
        if job.systemd and not queue.fault:
            systemd.try_out(queue.uid, queue.systemd)
        options.require_limits(options.merge(queue.options, job.options))
    except Refusal as refusal:
        raise BadConfig(f'job "{job.name}": {refusal}') from None


def _shell_exists(queue: Queue) -> None:
    if not shutil.which(queue.shell[0]):
        raise BadConfig(
            f'the shell of queue "{queue.name}", {queue.shell[0]}, is not installed. '
            'Install it, or change "shell".'
        )


def _script_is_reachable(paths: Paths, queue: Queue) -> None:
    goal = f'the scripts of queue "{queue.name}"'
    trust.require_passable(os.path.dirname(paths.state), queue.uid, goal)
