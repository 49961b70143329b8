"""From input to command lines, cut where GNU xargs cuts them."""

import os
from collections.abc import Callable, Iterable, Iterator

from spoold.errors import Refusal
from spoold.gnu.input import records
from spoold.gnu.xargs.options import XargsOptions
from spoold.gnu.xargs.words import Word, Words

_POINTER = 8


def command_lines(
    command: list[bytes],
    options: XargsOptions,
    chunks: Iterable[bytes],
    warn: Callable[[str], None],
    put_back: Callable[[int], None],
) -> Iterator[list[bytes]]:
    """Return the command lines. `put_back` is told how much was read past the marker of -E."""
    room = options.size - (0 if options.placeholder else _size(command))
    if room < 0:
        raise Refusal(f"the command alone is over the limit of {options.size:,} bytes. Raise -s.")
    limit = max(room - 1, 0)
    words: Iterable[Word]
    if options.delimiter:
        words = ((record, True) for record in records(chunks, options.delimiter, limit))
    else:
        words = Words(bool(options.placeholder), options.end_marker, limit).split(chunks, put_back)
    if options.delimiter != b"\0":
        words = _cut_at_nul(words, warn)
    if options.placeholder:
        return _replaced(command, options.placeholder, options.size, words)
    return _packed(command, options, room, words)


def _replaced(
    command: list[bytes], placeholder: bytes, size: int, words: Iterable[Word]
) -> Iterator[list[bytes]]:
    program, *arguments = command
    for word, _ in words:
        line = [program, *(argument.replace(placeholder, word) for argument in arguments)]
        if _size(line) > size:
            raise _too_long(size)
        yield line


def _packed(
    command: list[bytes], options: XargsOptions, room: int, words: Iterable[Word]
) -> Iterator[list[bytes]]:
    must_be_whole = options.must_fit and (options.max_lines or options.max_arguments)
    # The kernel also counts a pointer for each string, which matters under a very large -s.
    system_room = options.system_size - _size(command) - _POINTER * (len(command) + len(os.environ))
    taken: list[bytes] = []
    size = lines = 0
    must_run_empty = options.runs_if_empty
    try:
        for word, ends_line in words:
            must_run_empty = False
            size += len(word) + 1
            if size > room or size + _POINTER * len(taken) > system_room:
                if must_be_whole or not taken:
                    raise _too_long(options.size)
                yield command + taken
                taken, size = [], len(word) + 1
            taken.append(word)
            lines += ends_line
            if len(taken) == options.max_arguments or 0 < options.max_lines <= lines:
                yield command + taken
                taken, size, lines = [], 0, 0
    except Refusal:
        if taken and not options.must_fit:  # what came before the bad input still runs
            yield command + taken
        raise
    if taken or must_run_empty:
        yield command + taken


def _cut_at_nul(words: Iterable[Word], warn: Callable[[str], None]) -> Iterator[Word]:
    has_warned = False
    for word, ends_line in words:
        text, nul, _ = word.partition(b"\0")
        if nul and not has_warned:
            has_warned = True
            warn("the input has a NUL, which cuts an argument short. Did you mean to use -0?")
        yield text, ends_line


def _size(line: list[bytes]) -> int:
    return sum(map(len, line)) + len(line)


def _too_long(size: int) -> Refusal:
    return Refusal(f"argument list too long: a command is over {size:,} bytes. Raise -s.")
