"""Changing the config of a running daemon: on request, and when a hung mount answers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from spoold.config import links, reader
from spoold.config.file import Config, Queue
from spoold.config.paths import Paths
from spoold.daemon import checkup
from spoold.errors import BadConfig
from spoold.intake import directory
from spoold.intake.survey import destinations
from spoold.model.names import why_left_alone
from spoold.scheduler.queues import Queues
from spoold.system.io_thread import IoThread
from spoold.system.loop import Coroutine, Loop

_PATIENCE = 30.0


class Reloader:
    """Makes each new config off the loop, since its files and its directories may hang.

    It holds the thread that reads the config, so that reloads take effect in the order asked.
    The service calls it, and `configure` puts a config in force.
    """

    def __init__(
        self,
        loop: Loop,
        paths: Paths,
        slots: int | None,
        queues: Queues,
        configure: Callable[[Config], None],
    ) -> None:
        self._loop = loop
        self._paths = paths
        self._slots = slots
        self._queues = queues
        self._configure = configure
        self._thread = IoThread(loop)

    def reload(self) -> Coroutine:
        """Read the config again and put it in force, or raise BadConfig."""
        try:
            config = yield from self._thread.do(partial(self._load, self._queues.config), _PATIENCE)
        except TimeoutError:
            raise BadConfig(links.no_answer(f"{self._paths.config}, or a path in it,")) from None
        # A path may have answered meanwhile.
        real = self._queues.config.real_paths | config.real_paths
        self._configure(links.apply(self._paths, config, real))

    def await_hung_paths(self) -> None:
        """Serve each queue whose directories hung at the start, once they answer."""
        for queue in self._queues.config.queues.values():
            if queue.path_fault:
                self._loop.begin(self._await(queue))

    def _load(self, old: Config) -> Config:
        """Read the config again. An edit must bring no new fault, but an old one may stay."""
        config = links.follow(self._paths, reader.load(self._paths, self._slots), old.real_paths)
        for name, queue in config.queues.items():
            if name not in old.queues or _location(old.queues[name]) != _location(queue):
                checkup.require_accounts(self._paths, queue)
                directory.inspect(queue)
                _refuse_second_handling(queue, old)
        return config

    def _await(self, queue: Queue) -> Coroutine:
        answers = yield from IoThread(self._loop).do(
            lambda: {path: links.real_path(path) for path in queue.directories}
        )
        config = self._queues.config
        try:
            config = links.apply(self._paths, config, config.real_paths | answers)
        except BadConfig as mistake:
            if queue.name not in config.queues:
                return
            refused = replace(config.queues[queue.name], path_fault=str(mistake))
            config = replace(config, queues=config.queues | {queue.name: refused})
        self._configure(config)


def _refuse_second_handling(queue: Queue, old: Config) -> None:
    """Refuse a hot folder that would take the files in its former `done` or `failed` for new."""
    formers = [q.hot_folder for q in old.queues.values() if q.hot_folder and q.spool == queue.spool]
    if not (formers and queue.hot_folder):
        return
    skipped = destinations(queue.hot_folder)
    for path in map(Path, destinations(formers[0])):
        is_hidden = any(why_left_alone(part, is_data=True) for part in path.parts)
        is_skipped = path.is_absolute() or any(map(path.is_relative_to, skipped))
        if not (is_hidden or is_skipped) and any((queue.spool / path).glob("*")):
            raise BadConfig(
                f'queue "{queue.name}" would handle all that is in {queue.spool / path} again. '
                "Move that directory to the new place first."
            )


def _location(queue: Queue) -> tuple[object, ...]:
    """Return the keys that can put a queue out of service."""
    return queue.spool, queue.user_name, queue.group_name, queue.hot_folder
