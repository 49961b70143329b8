"""What `spoold run` was given, checked as a whole before any of it runs."""

import time
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from spoold.errors import Refusal
from spoold.model import batch, launching, options, own_path, script
from spoold.model.batch import Member
from spoold.model.options import Options, Settings

NEEDS_DAEMON = [name for name, option in options.OPTIONS.items() if not option.in_run]


class Step(NamedTuple):
    """One task of a plan."""

    member: Member
    options: Options
    original: str | None  # where its script lies
    read_at: float

    def rank(self) -> tuple[bool, int]:
        """Return its place in the order of starts. What takes no slot waits behind nothing."""
        return self.options.weight > 0, -self.options.priority


class Plan:
    """A batch, or a lone script as a batch of one."""

    def __init__(
        self,
        path: str,
        name: str,
        source: bytes,
        is_batch: bool,
        absolute_path: str | None,
        real_path: str | None,
        flags: Settings,
    ):
        self.path = path
        self._original = launching.original_of(absolute_path, None)
        self._real_path = real_path
        self._read_at = time.time()
        self._name = name
        self._source = source
        self._is_batch = is_batch
        self._flags = flags
        try:
            self._header = batch.header(source) if is_batch else self._script_header()
            self.options = self._options({})
            if not (is_batch or self._original or self.options.standalone):
                own_path.require_standalone(script.tidy(source))
            self.length = sum(1 for _ in self._steps())
        except Refusal as mistake:
            raise Refusal(f"{path}: {mistake}") from None

    def stages(self) -> Iterator[tuple[int, Iterator[Step]]]:
        """Yield each stage's number, and its steps in the order in which they are to start."""
        for stage, steps in groupby(self._steps(), lambda step: step.member.stage):
            yield stage, _by_priority(steps)

    def _steps(self) -> Iterator[Step]:
        if not self._is_batch:
            member = Member(1, self._name, self._name, self._source, self._real_path)
            yield Step(member, self.options, self._original, self._read_at)
            return
        for member in batch.members(self._name, self._source):
            own = batch.member_header(member)
            original = launching.original_of(self._original, member.name) if member.file else None
            yield Step(member, self._options(own) if own else self.options, original, self._read_at)

    def _script_header(self) -> Settings:
        text = script.tidy(self._source)
        script.interpreter(self._name, text, batch.LINE_SHELL)
        return script.header(text)

    def _options(self, own: Settings) -> Options:
        settings = options.merge(self._header, own, self._flags)
        if name := next(filter(settings.get, NEEDS_DAEMON), None):
            raise Refusal(f'the option "{name}" needs the daemon. Use "spoold submit".')
        return Options(**settings)


def _by_priority(steps: Iterator[Step]) -> Iterator[Step]:
    """Sort the scripts. Lines share one priority, so a million of them need not be held."""
    scripts = []
    for step in steps:
        if step.member.file is None:
            yield step
        else:
            scripts.append(step)
    yield from sorted(scripts, key=Step.rank)
