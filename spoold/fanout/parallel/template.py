"""The command with its replacement strings, and the shell code that each job makes of it."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from spoold.fanout.flags import Unsupported
from spoold.fanout.parallel.quoting import Context, contexts, quote, quote_within

MAX_COMMAND = 128 * 1024 - 1  # the kernel's limit on the one argument that `sh -c` gets
_EXTENSION = re.compile(rb"\.[^/.]*\Z")


def _directory(path: bytes) -> bytes:
    parent = os.path.dirname(path.rstrip(b"/") or path)
    return (parent.rstrip(b"/") or b"/") if parent else b"."


_PARTS: dict[bytes, Callable[[bytes], bytes]] = {
    b"": bytes,
    b".": lambda path: _EXTENSION.sub(b"", path),
    b"/": os.path.basename,
    b"//": _directory,
    b"/.": lambda path: _EXTENSION.sub(b"", os.path.basename(path)),
}
_SEQUENCE, _SLOT = b"#", b"%"


class _Field(NamedTuple):
    position: int  # from 1, or from -1 at the end; 0 for every argument
    part: bytes
    context: Context = b""

    @property
    def repeats(self) -> bool:
        return not self.position and self.part in _PARTS


# What is written once for each argument, if it holds a field that repeats.
_Unit = list[bytes | _Field]


class Values(NamedTuple):
    arguments: Sequence[bytes]  # none under -N0
    sequence: int
    slot: int


class Template:
    def __init__(
        self, command: list[bytes], placeholder: bytes, quotes_words: bool, repeats_context: bool
    ) -> None:
        if re.search(rb"\{(-?\d+)?=.*=\}", b" ".join(command)):
            raise Unsupported("parallel", "{= perl expressions =}")
        self._quotes_words = quotes_words
        self._pattern = _pattern(placeholder)
        if not any(self._pattern.search(word) for word in command):
            command = [*command, placeholder]
        words = [self._parse(word) for word in command]
        first = words[0]
        # As in `parallel {} ::: 'echo a'`: the input was given in place of a command.
        self.input_is_code = len(first) > 1 and not re.search(rb"[ \t\n=]", _text(first[0]))
        self.program = b"" if self.input_is_code else re.split(rb"\s", _text(first[0]))[0]
        if not quotes_words:
            words = _with_contexts(words)
        self._words = [list(_units(word, repeats_context)) for word in words]

    def fits(self, arguments: Sequence[bytes]) -> bool:
        return len(self.render(Values(arguments, sys.maxsize, sys.maxsize))) <= MAX_COMMAND

    def render(self, values: Values) -> bytes:
        words: list[bytes] = []
        for units in self._words:
            words.append(b"")
            for unit in units:
                first, *others = self._expand(unit, values)
                words[-1] += first
                words += others
            if self._quotes_words and units and not (values.arguments or words[-1]):
                words.pop()
        return b" ".join(map(quote, words) if self._quotes_words else words)

    def _expand(self, unit: _Unit, values: Values) -> list[bytes]:
        repeats = any(isinstance(piece, _Field) and piece.repeats for piece in unit)
        return [
            b"".join(p if isinstance(p, bytes) else self._fill(p, index, values) for p in unit)
            for index in range(max(len(values.arguments), 1) if repeats else 1)
        ]

    def _fill(self, field: _Field, index: int, values: Values) -> bytes:
        if field.part in (_SEQUENCE, _SLOT):
            return b"%d" % (values.sequence if field.part == _SEQUENCE else values.slot)
        if field.position:
            index = field.position - (field.position > 0)
        if not -len(values.arguments) <= index < len(values.arguments):
            return b""
        text = _PARTS[field.part](values.arguments[index])
        is_verbatim = self._quotes_words or self.input_is_code
        return text if is_verbatim else quote_within(field.context, text)

    def _parse(self, word: bytes) -> _Unit:
        """Text and fields by turns, with text, however empty, at both ends."""
        pieces: _Unit = []
        end = 0
        for field in self._pattern.finditer(word):
            part = field["part"] or field["counter"] or b""
            pieces += [word[end : field.start()], _Field(int(field["position"] or 0), part)]
            end = field.end()
        return [*pieces, word[end:]]


def _pattern(placeholder: bytes) -> re.Pattern[bytes]:
    # -I takes the place of {} and {N}, but not of {.} and the like.
    part = rb"(?P<part>//|/\.|/|\.)" + b"?" * (placeholder == b"{}")
    field = rb"\{(?:(?P<position>-?\d{1,9})\s*)?%b\}|\{(?P<counter>[#%%])\}" % part
    return re.compile(re.escape(placeholder) + b"|" + field)


def _text(piece: bytes | _Field) -> bytes:
    return piece if isinstance(piece, bytes) else b"_"


def _with_contexts(words: list[_Unit]) -> list[_Unit]:
    pieces = [piece for word in words for piece in (*word, b" ")]
    starts = accumulate((len(_text(piece)) for piece in pieces), initial=0)
    fields = [start for piece, start in zip(pieces, starts, strict=False) if type(piece) is _Field]
    found = iter(contexts(b"".join(map(_text, pieces)), fields))
    return [
        [p if isinstance(p, bytes) else p._replace(context=next(found)) for p in word]
        for word in words
    ]


def _units(word: _Unit, repeats_context: bool) -> Iterator[_Unit]:
    """Under -N the text that touches a field is repeated with it."""
    unit: _Unit = []
    for piece in word:
        is_divisible = repeats_context and isinstance(piece, bytes)
        for part in re.split(rb"([ \t])", _text(piece)) if is_divisible else [piece]:
            if repeats_context and part not in (b" ", b"\t"):
                unit += [part] if part else []
            elif part:
                yield from filter(None, (unit, [part]))
                unit = []
    if unit:
        yield unit
