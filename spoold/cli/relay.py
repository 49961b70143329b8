"""Copying tasks' output to our own stdout and stderr."""

import os
import select
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import groupby
from operator import itemgetter

from spoold.errors import OutputLost
from spoold.model.variables import TOKEN_VARIABLE
from spoold.protocol.output import Chunk, LogPage, Loss, OpenLog, read_log
from spoold.protocol.queries import Waited
from spoold.protocol.remote import Remote
from spoold.reporting.text import printable

# Turns a page into what is to be written, and to which descriptor.
Layout = Callable[[LogPage], Iterator[tuple[int, bytes]]]


def follow(remote: Remote, ids: list[int], attempt: int | None = None) -> Waited:
    """Copy every byte that these tasks print until they have ended, and return how they did.

    A task waits for us if we are slow. If any output is missing all the same, raise OutputLost.
    """
    request = OpenLog(ids, attempt, follow=True, lossless=True)
    with following(remote, request, Titles(ids)) as losses:
        outcome = remote.wait(ids)
    if losses:
        results = [f"{each.label} {each.state}: {each.reason}" for each in outcome.unsuccessful]
        ending = f"Besides, {'; '.join(results[:3])}." if results else "The work itself succeeded."
        raise OutputLost(f"{losses[-1].message} {ending}")
    return outcome


@contextmanager
def following(remote: Remote, request: OpenLog, layout: Layout) -> Iterator[list[Loss]]:
    """Copy output to its end and give the losses. The tasks are not pruned within the block."""
    own = Remote(remote.paths)
    with closing(own.transport):
        yield copy(own, replace(request, token=os.environ.get(TOKEN_VARIABLE)), layout)


def copy(remote: Remote, request: OpenLog, layout: Layout) -> list[Loss]:
    """Write a log to our stdout and stderr, and return what was missing from it."""
    losses: dict[Loss, None] = {}
    for page in read_log(remote.read, request):
        for fd, run in groupby(layout(page), itemgetter(0)):
            _write(fd, b"".join(data for _, data in run))
        losses |= dict.fromkeys(page.losses)
    return list(losses)


class Titles:
    """The layout that leaves output as it is. A terminal gets a title for each of several tasks."""

    def __init__(self, ids: list[int]) -> None:
        self._is_wanted = sys.stderr.isatty()
        self._current = ids[0] if len(ids) == 1 else None

    def __call__(self, page: LogPage) -> Iterator[tuple[int, bytes]]:
        for chunk in page.chunks:
            if self._is_wanted and chunk.task != self._current:
                self._current = chunk.task
                yield 2, f"==> task {chunk.task} ({printable(chunk.name)})\n".encode()
            yield chunk.stream, chunk.data


class Prefixes:
    """The layout that begins each line with a prefix.

    It holds back the unfinished last line of each task and stream, until the line is whole, is too
    long to hold, or its task has finished. So the lines of different tasks never mix.
    """

    _LONGEST_LINE = 1 << 20

    def __init__(self, prefix: Callable[[Chunk], str]) -> None:
        self._prefix = prefix
        self._partial_lines: dict[tuple[int, int], bytes] = {}  # by task and stream

    def __call__(self, page: LogPage) -> Iterator[tuple[int, bytes]]:
        last_of = {chunk.task: chunk for chunk in page.chunks}
        finished = set(page.finished)
        for task in finished - last_of.keys():
            yield from self._flush(task)
        for chunk in page.chunks:
            yield chunk.stream, self._whole_lines(chunk)
            if chunk.task in finished and chunk is last_of[chunk.task]:
                yield from self._flush(chunk.task)

    def _whole_lines(self, chunk: Chunk) -> bytes:
        key = chunk.task, chunk.stream
        prefix = self._prefix(chunk).encode()
        text = self._partial_lines.pop(key, prefix) + chunk.data.replace(b"\n", b"\n" + prefix)
        lines, newline, rest = text.rpartition(b"\n")
        if len(rest) > self._LONGEST_LINE:
            return text + b"\n"
        if not chunk.data.endswith(b"\n"):
            self._partial_lines[key] = rest
        return lines + newline

    def _flush(self, task: int) -> Iterator[tuple[int, bytes]]:
        for stream in (1, 2):
            if rest := self._partial_lines.pop((task, stream), None):
                yield stream, rest + b"\n"


def _write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:  # another process has made it non-blocking
            select.select([], [fd], [])
        except BrokenPipeError:
            raise
        except OSError as error:
            name = "stdout" if fd == 1 else "stderr"
            raise OutputLost(f"the output cannot be written to {name}: {error.strerror}.") from None
