"""Where the arguments come from, and how several sources combine into jobs."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, product
from typing import NamedTuple

from spoold.errors import Refusal
from spoold.fanout.inlet import open_input
from spoold.fanout.parallel.options import Options
from spoold.fanout.parallel.template import MAX_COMMAND
from spoold.fanout.records import records

_SEPARATORS = (b":::", b":::+", b"::::", b"::::+")

Row = list[bytes]


class Source(NamedTuple):
    origin: int | list[bytes]  # a descriptor, or words from the command line
    is_linked: bool = False  # it moves in step with the source before it


def split_command(words: list[bytes], files: list[bytes]) -> tuple[list[bytes], list[Source]]:
    groups: list[list[bytes]] = [[]]
    for word in words:
        if word in _SEPARATORS:
            groups.append([])
        groups[-1].append(word)
    sources = [Source(open_input(file)) for file in files]
    for separator, *group in groups[1:]:
        is_linked = separator.endswith(b"+")
        if separator.startswith(b"::::"):
            sources += [Source(open_input(file), is_linked) for file in group]
        else:
            sources.append(Source(group, is_linked))
    return groups[0], sources or [Source(0)]


def rows(
    sources: list[Source], options: Options, chunks: Callable[[int], Iterable[bytes]]
) -> Iterator[Row]:
    """Every combination, with the last source changing fastest. Only the first is streamed."""
    streams = [_items(source, options, chunks) for source in sources]
    firsts = [next(stream, None) for stream in streams]
    if all(first is None for first in firsts):
        return
    linked: list[list[Iterable[bytes]]] = []
    for source, first, stream in zip(sources, firsts, streams, strict=True):
        if not (source.is_linked and linked):
            linked.append([])
        linked[-1].append(chain([first or b""], stream))
    streamed, *others = (zip(*group, strict=False) for group in linked)
    kept = [list(other) for other in others]
    for head in streamed:
        for tail in product(*kept):
            yield _columns(chain(head, *tail), options)


def grouped(rows: Iterable[Row], size: int, fits: Callable[[Row], bool]) -> Iterator[Row]:
    """The arguments of each job: `size` rows, or as many as make a command that `fits`."""
    group: list[Row] = []
    length = 0
    for row in rows:
        group.append(row)
        length += sum(map(len, row)) + len(row)
        if len(group) >= size or length > MAX_COMMAND:
            yield from _fitted(group, fits) if size else [[]]
            group, length = [], 0
    if group:
        yield from _fitted(group, fits)


def _fitted(group: list[Row], fits: Callable[[Row], bool]) -> Iterator[Row]:
    arguments = list(chain(*group))
    if fits(arguments):
        yield arguments
    elif len(group) == 1:
        raise Refusal(f"command line too long: the limit is {MAX_COMMAND:,} bytes.")
    else:
        yield from _fitted(group[: len(group) // 2], fits)
        yield from _fitted(group[len(group) // 2 :], fits)


def _items(
    source: Source, options: Options, chunks: Callable[[int], Iterable[bytes]]
) -> Iterator[bytes]:
    # Words are cut at the delimiter too, which `::: "$(ls)"` relies on.
    origin = source.origin
    data = chunks(origin) if isinstance(origin, int) else (w + options.delimiter for w in origin)
    for item in records(data, options.delimiter, MAX_COMMAND):
        if 0 in item:
            raise Refusal("the input has a NUL, which no argument can hold. Did you mean -0?")
        if item.strip() or not options.skips_empty:
            yield item


def _columns(items: Iterable[bytes], options: Options) -> Row:
    if separator := options.column_separator:
        items = (column or b"" for item in items for column in separator.split(item))
    return list(map(options.trim, items))
