"""Copying tasks' output to our own."""

import select
import sys
from collections.abc import Iterable, Iterator

from spoold.cli import waiting
from spoold.cli.session import Session
from spoold.errors import Refusal
from spoold.protocol.output import Output
from spoold.protocol.queries import Waited
from spoold.runner.output import STREAMS
from spoold.text import count, printable


class Relay:
    """One task after another. A batch stands for its tasks."""

    def __init__(
        self, session: Session, ids: Iterable[int], *, follow: bool, attempt: int | None = None
    ) -> None:
        """With `follow`, it goes on from `attempt`, or the latest, through all later ones."""
        self._session = session
        self._follow = follow
        self._attempt = attempt
        self._title: str | None = None
        self._reader = select.poll()
        self._reader.register(sys.stdout, 0)  # which leaves only its hanging up
        self.cut: set[str] = set()  # the streams in which a gap was marked
        self._steps = self._relay_all(list(ids))

    def catch_up(self, *_: object) -> None:
        """Copy all that there is now."""
        if self._reader.poll(0):  # as in `log -f | grep -m 1 ready`
            raise BrokenPipeError
        next(self._steps, None)

    def _relay_all(self, ids: list[int]) -> Iterator[None]:
        for task_id in ids:
            task, members = self._session.look(task_id)
            if not members and not self._follow and (self._attempt or 0) > task.attempts:
                raise Refusal(f"{task.label} has had {count(task.attempts, 'attempt')}.")
            for each in range(task_id + 1, task_id + 1 + members) or [task_id]:
                yield from self._relay(each, titled=bool(members) or len(ids) > 1)

    def _relay(self, task_id: int, titled: bool) -> Iterator[None]:
        task, _ = self._session.look(task_id)
        attempt = self._attempt or max(task.attempts, 1)
        offsets = dict.fromkeys(STREAMS, 0)
        self._title = task.label if titled and sys.stderr.isatty() else None
        while True:
            # `task` is older than what is read here, so if it had ended, this is all.
            while self._copy(task_id, attempt, offsets):
                pass
            if not self._follow or (task.ended_at and task.attempts <= attempt):
                return
            if task.attempts > attempt:
                attempt, offsets = attempt + 1, dict.fromkeys(STREAMS, 0)
                continue
            seen, (task, _) = task, self._session.look(task_id)
            if task == seen:
                yield

    def _copy(self, task_id: int, attempt: int, offsets: dict[str, int]) -> bool:
        """A piece of each stream. False if there was none."""
        before = dict(offsets)
        for stream, ours in zip(STREAMS, (sys.stdout, sys.stderr), strict=True):
            request = Output(task_id, attempt, stream, offsets[stream])
            offset, data = self._session.read(request)
            if offset != offsets[stream] + len(data):
                self.cut.add(stream)
            offsets[stream] = offset
            if data and self._title:
                print(printable(f"==> {self._title}"), file=sys.stderr, flush=True)
                self._title = None
            ours.buffer.write(data)
            ours.buffer.flush()
        return offsets != before


def follow(session: Session, ids: list[int], attempt: int | None = None) -> Waited:
    """The wait has a connection of its own, so that it goes on lending while output is copied."""
    relay = Relay(
        Session(session.client.paths, needs_daemon=True), ids, follow=True, attempt=attempt
    )
    outcome = waiting.wait(session, ids, relay.catch_up)
    relay.catch_up()
    if "stdout" in relay.cut:
        note = "part of the output is missing, where it is marked: it was more than max_output."
        print(f"spoold: {note}", file=sys.stderr)
    return outcome
