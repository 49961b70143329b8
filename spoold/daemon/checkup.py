"""`spoold check`: what would stop the daemon, or make it work badly. It changes nothing."""

import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial

from spoold.backends.kinds import make_backends
from spoold.config import accounts, mounts, trust
from spoold.config.file import Config, Queue
from spoold.config.places import Places
from spoold.daemon import startup
from spoold.errors import BadConfig, Refusal
from spoold.intake import directory
from spoold.intake.watch import NO_WATCH, Watch
from spoold.journal import Troubles
from spoold.loop import Loop
from spoold.store import migrations


def faults(places: Places, config: Config) -> Iterator[Refusal]:
    """Each says how to mend it."""
    backends = make_backends(Loop(), places, lambda *_: None, Troubles(), 0)
    checks: list[Callable[[], object]] = [
        partial(startup.inspect, places),
        partial(_state_is_local, places),
        partial(_state_is_private, places),
        partial(_state_is_whole, places),
        _watches_are_left,
    ]
    for queue in config.queues.values():
        checks += [partial(directory.inspect, queue), partial(_shell_exists, queue)]
        checks += [partial(_script_is_reachable, places, queue)]
        checks += [partial(backends[queue.backend].examine, queue)]
    for check in checks:
        try:
            check()
        except Refusal as fault:
            yield fault


def _state_is_local(places: Places) -> None:
    if kind := mounts.remote_type(os.stat(trust.nearest_existing(places.state)).st_dev):
        raise BadConfig(
            f"{places.state} is on {kind}, where the database's locks and syncs cannot be trusted. "
            "Put it on a local disk."
        )


def _state_is_private(places: Places) -> None:
    for path, mode in {**places.modes, places.database: 0o600}.items():
        if os.path.exists(path) and os.stat(path).st_mode & 0o077 & ~mode:
            raise BadConfig(f"{path} is open to other users. Run: chmod {mode:o} {path}")


def _state_is_whole(places: Places) -> None:
    if os.access(places.database, os.R_OK):
        migrations.verify(places)


def _watches_are_left() -> None:
    try:
        watch = Watch(Loop(), "/proc/self/fd")
        watch.start()
    except OSError as error:
        raise BadConfig(f"inotify: {error.strerror}. {NO_WATCH}") from None
    watch.stop()


def _shell_exists(queue: Queue) -> None:
    if not shutil.which(queue.shell[0]):
        raise BadConfig(f'the shell of queue "{queue.name}", {queue.shell[0]}, is not installed.')


def _script_is_reachable(places: Places, queue: Queue) -> None:
    path = os.path.realpath(trust.nearest_existing(os.path.dirname(places.state)))
    user = accounts.account(queue.uid) if queue.uid != os.geteuid() else None
    while user and path != "/":
        if not user.identity.may(os.stat(path), os.X_OK):
            raise BadConfig(
                f'{user.name} cannot pass {path} to the scripts of queue "{queue.name}". '
                f"Run: chmod o+x {path}"
            )
        path = os.path.dirname(path)
