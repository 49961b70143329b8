"""Where the arguments come from, and how several sources combine into rows."""

import os
import re
import select
import stat
from collections.abc import Iterable, Iterator
from itertools import chain, product
from typing import NamedTuple

from spoold.errors import Refusal
from spoold.fanout.backlog import Backlog
from spoold.fanout.pool import Pool
from spoold.gnu.flags import Unsupported
from spoold.gnu.input import open_input, read_chunks, records
from spoold.gnu.parallel.options import ParallelOptions
from spoold.gnu.parallel.template import MAX_COMMAND

Row = list[bytes]  # one argument from each source, or from each of its columns


class InputSource(NamedTuple):
    origin: int | list[bytes]  # a descriptor, or words from the command line
    is_linked: bool = False  # it moves in step with the source before it
    file: bytes = b""


def split_command(
    words: list[bytes], options: ParallelOptions
) -> tuple[list[bytes], list[InputSource]]:
    """Return the command, and the sources that follow it, with their files open."""
    of_files = (options.file_separator, options.file_separator + b"+")
    separators = (options.word_separator, options.word_separator + b"+", *of_files)
    groups: list[list[bytes]] = [[]]
    for word in words:
        if word in separators:
            groups.append([])
        groups[-1].append(word)
    command, *groups = groups
    options.check_command(command)
    if options.pipes and (groups or options.files):
        raise Unsupported("parallel", "--pipe with -a, ::: or ::::")
    sources = [InputSource(open_input(file), False, file) for file in options.files]
    for separator, *group in groups:
        is_linked = separator.endswith(b"+")
        if separator in of_files:
            sources += [InputSource(open_input(file), is_linked, file) for file in group]
        else:
            sources.append(InputSource(group, is_linked))
    return command, sources or [InputSource(0)]


class Rows:
    """Reads the sources: their headers at once, and their rows when it is iterated."""

    def __init__(self, sources: list[InputSource], options: ParallelOptions, pool: Pool) -> None:
        self._sources = sources
        self._options = options
        self._pool = pool
        self._lines = [self._read(source.origin) for source in sources]
        if options.skips_first_line:
            next(self._lines[0], None)
        self.column_names: list[bytes] = []
        self.file_names: list[bytes] = []
        if options.header is not None:
            self.file_names = [source.file for source in sources if source.file]
        if options.header not in (None, "0"):
            for lines in self._lines:
                header = next(lines, b"").removeprefix("\ufeff".encode()).removesuffix(b"\r")
                self.column_names += self._columns(header)

    def numbered(self, text: bytes) -> bytes:
        """Return `text` with each {name} of a column or file turned into its {number}."""
        names = [*enumerate(self.column_names, 1), *enumerate(self.file_names, 1)]
        positions = {name: position for position, name in reversed(names) if name}
        if not positions:
            return text
        field = rb"\{(%b)(|/|//|\.|/\.)\}" % b"|".join(map(re.escape, positions))
        return re.sub(field, lambda found: b"{%d%b}" % (positions[found[1]], found[2]), text)

    def __iter__(self) -> Iterator[Row]:
        streams = [self._arguments(lines) for lines in self._lines]
        firsts = [next(stream, None) for stream in streams]
        if all(first is None for first in firsts):
            return
        trim = self._options.trim
        if self._options.delimiter == b"\n" and trim(firsts[0] or b"").endswith(b"\r"):
            self._pool.outlet.tell(r"the input ends its lines in CR LF. Did you mean -d '\r\n'?")
        whole = [chain([first or b""], rest) for first, rest in zip(firsts, streams, strict=True)]
        for items in _wrapped(whole) if self._options.links_all else self._combined(whole):
            yield [trim(column) for item in items for column in self._columns(item)]

    def _combined(self, streams: Iterable[Iterable[bytes]]) -> Iterator[Iterable[bytes]]:
        """Yield every combination, with the last source changing fastest. The first is streamed."""
        linked: list[list[Iterable[bytes]]] = []
        for source, stream in zip(self._sources, streams, strict=True):
            if not (source.is_linked and linked):
                linked.append([])
            linked[-1].append(stream)
        streamed, *others = (zip(*group, strict=False) for group in linked)
        kept = [list(other) for other in others]
        for head in streamed:
            for tail in product(*kept):
                yield chain(head, *tail)

    def _read(self, origin: int | list[bytes]) -> Iterator[bytes]:
        delimiter = self._options.delimiter
        if isinstance(origin, int):
            return records(read_chunks(self._pool, origin), delimiter, MAX_COMMAND)
        if not origin and len(self._sources) == 1 and _may_have_input():
            self._pool.outlet.tell("::: has no arguments, so nothing runs, and stdin is not read.")
        # Words are cut at the delimiter too, which `::: "$(ls)"` relies on.
        return records((word + delimiter for word in origin), delimiter, MAX_COMMAND)

    def _arguments(self, lines: Iterator[bytes]) -> Iterator[bytes]:
        options = self._options
        begun = b""
        for line in lines:
            if 0 in line:
                raise Refusal("the input has a NUL, which no argument can hold. Did you mean -0?")
            if line == options.end_marker:
                break
            argument, begun = begun + line, b""
            if options.skips_empty and not argument.strip():
                continue
            if options.max_lines and argument[-1:].isspace() and len(argument) <= MAX_COMMAND:
                begun = argument  # under -L, a blank at the end of a line continues it
            else:
                yield argument
        if begun:
            yield begun

    def _columns(self, item: bytes) -> Row:
        separator = self._options.column_separator
        return [column or b"" for column in separator.split(item)] if separator else [item]


def _may_have_input() -> bool:
    """Tell whether stdin is a file with content, or a pipe that has not yet ended."""
    status = os.fstat(0)
    poll = select.poll()
    poll.register(0, select.POLLIN)
    is_open_pipe = stat.S_ISFIFO(status.st_mode) and poll.poll(0) != [(0, select.POLLHUP)]
    return is_open_pipe or status.st_size > 0


def _wrapped(streams: Iterable[Iterable[bytes]]) -> Iterator[Iterable[bytes]]:
    """Yield the sources in step, starting the shorter ones again until the longest ends."""
    for step in zip(*map(_repeated, streams), strict=True):
        if all(is_repeat for _, is_repeat in step):
            return
        yield [item for item, _ in step]


def _repeated(items: Iterable[bytes]) -> Iterator[tuple[bytes, bool]]:
    """Yield the items over and over, each with whether it has come before."""
    is_repeat = False
    while True:
        seen = Backlog()
        for item in items:
            seen.append(item)
            yield item, is_repeat
        items, is_repeat = seen.drain(), True
