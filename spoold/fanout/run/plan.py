"""What `spoold run` was given, checked as a whole before any of it runs."""

import time
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from spoold.errors import Refusal
from spoold.model import batch, launching, options, own_path, script
from spoold.model.batch import Member, Source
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

    def __init__(self, path: str, source: Source, flags: Settings) -> None:
        self.path = path  # as it was typed
        self._source = source
        self._original = launching.original_of(source.path, None)
        self._read_at = time.time()
        self._flags = flags
        try:
            self._header = self._read_header()
            self.options = self._options({})
            if not (source.is_batch or self._original or self.options.standalone):
                own_path.require_standalone(script.tidy(source.content))
            self.length = sum(1 for _ in self._steps())
        except Refusal as mistake:
            raise Refusal(f"{path}: {mistake}") from None

    def stages(self) -> Iterator[tuple[int, Iterator[Step]]]:
        """Yield each stage's number, and its steps in the order in which they are to start."""
        for stage, steps in groupby(self._steps(), lambda step: step.member.stage):
            yield stage, _by_priority(steps)

    def _steps(self) -> Iterator[Step]:
        name, content, is_batch, _, real_path = self._source
        if not is_batch:
            member = Member(1, name, name, content, real_path)
            yield Step(member, self.options, self._original, self._read_at)
            return
        for member in batch.members(name, content):
            own = batch.member_header(member)
            original = launching.original_of(self._original, member.name) if member.file else None
            yield Step(member, self._options(own) if own else self.options, original, self._read_at)

    def _read_header(self) -> Settings:
        if self._source.is_batch:
            return batch.header(self._source.content)
        text = script.tidy(self._source.content)
        script.interpreter(self._source.name, text, batch.LINE_SHELL)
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
