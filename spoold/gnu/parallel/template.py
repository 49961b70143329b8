"""The command with its replacement strings, and the shell code that each job makes of it."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from spoold.gnu.parallel.options import ParallelOptions
from spoold.gnu.parallel.quoting import Context, contexts, quote, quote_within

MAX_COMMAND = 128 * 1024 - 1  # the kernel's limit on the one argument that `sh -c` gets
_EXTENSION = rb"\.[^/.]*\Z"


def _directory(path: bytes) -> bytes:
    parent = os.path.dirname(path.rstrip(b"/") or path)
    return (parent.rstrip(b"/") or b"/") if parent else b"."


_PARTS: dict[bytes, Callable[[bytes], bytes]] = {
    b"": bytes,
    b".": lambda path: re.sub(_EXTENSION, b"", path),
    b"/": os.path.basename,
    b"//": _directory,
    b"/.": lambda path: re.sub(_EXTENSION, b"", os.path.basename(path)),
}
_SEQUENCE, _SLOT = b"#", b"%"


class _Field(NamedTuple):
    """A replacement string, such as {} or {2/.}, at its place in a template."""

    position: int  # from 1, or from -1 at the end; 0 for every argument
    part: bytes
    context: Context = b""

    @property
    def repeats(self) -> bool:
        """Tell whether it stands for each argument in turn, as {} does and {1} and {#} do not."""
        return not self.position and self.part in _PARTS


# A run of text and fields. If one of the fields repeats, all of it is written once an argument.
_Unit = list[bytes | _Field]


class Values(NamedTuple):
    """What the replacement strings stand for in one job."""

    arguments: Sequence[bytes]  # none under -N0
    sequence: int
    slot: int


class Template:
    """Text with replacement strings: the command, or else a tag or path, which is not quoted."""

    def __init__(
        self, text: list[bytes], options: ParallelOptions, is_command: bool = True
    ) -> None:
        self._quotes_words = is_command and options.quotes_words
        self._pattern = _pattern(options.placeholder)
        self.has_fields = any(self._pattern.search(word) for word in text)
        if is_command and not (self.has_fields or options.pipes):
            text = [*text, options.placeholder]
        words = [self._parse(word) for word in text]
        first = words[0]
        # As in `parallel {} ::: 'echo a'`: the input was given in place of a command.
        input_is_code = len(first) > 1 and not re.search(rb"[ \t\n=]", _text(first[0]))
        self.program = b"" if input_is_code else re.split(rb"\s", _text(first[0]))[0]
        self._is_verbatim = self._quotes_words or input_is_code or not is_command
        if not self._is_verbatim:
            words = _with_contexts(words)
        self._words = [list(_units(word, options.repeats_context)) for word in words]
        self._repeating = [unit for units in self._words for unit in units if _repeats(unit)]
        self._scale = 3 if self._quotes_words else 1  # GNU's allowance for the quotes of -q

    def render(self, values: Values) -> bytes:
        words = self._unquoted(values)
        return b" ".join(map(quote, words) if self._quotes_words else words)

    def fits(self, arguments: Sequence[bytes]) -> bool:
        """Tell whether the kernel would take the command for these arguments."""
        return len(self.render(Values(arguments, sys.maxsize, sys.maxsize))) <= MAX_COMMAND

    def length(self, arguments: Sequence[bytes]) -> int:
        """Return the length of the command for these arguments, as it counts towards -s."""
        return self._scale * len(b" ".join(self._unquoted(Values(arguments, 1, 1))))

    def growth(self, arguments: Sequence[bytes]) -> int:
        """Return what these further arguments add to that length."""
        values = Values(arguments, 1, 1)
        words = (word for unit in self._repeating for word in self._expand(unit, values))
        return self._scale * sum(len(word) + 1 for word in words)

    def _unquoted(self, values: Values) -> list[bytes]:
        words: list[bytes] = []
        for units in self._words:
            words.append(b"")
            for unit in units:
                first, *others = self._expand(unit, values)
                words[-1] += first
                words += others
            if self._quotes_words and units and not (values.arguments or words[-1]):
                words.pop()
        return words

    def _expand(self, unit: _Unit, values: Values) -> list[bytes]:
        is_repeated = len(values.arguments) > 1 and _repeats(unit)
        return [
            b"".join(p if isinstance(p, bytes) else self._fill(p, index, values) for p in unit)
            for index in range(len(values.arguments) if is_repeated else 1)
        ]

    def _fill(self, field: _Field, index: int, values: Values) -> bytes:
        if field.part in (_SEQUENCE, _SLOT):
            return b"%d" % (values.sequence if field.part == _SEQUENCE else values.slot)
        if field.position:
            index = field.position - 1 if field.position > 0 else field.position
        if not -len(values.arguments) <= index < len(values.arguments):
            return b""
        text = _PARTS[field.part](values.arguments[index])
        return text if self._is_verbatim else quote_within(field.context, text)

    def _parse(self, word: bytes) -> _Unit:
        """Return text and fields by turns, with text, however empty, at both ends."""
        pieces: _Unit = []
        end = 0
        for field in self._pattern.finditer(word):
            part = field["part"] or field["counter"] or b""
            pieces += [word[end : field.start()], _Field(int(field["position"] or 0), part)]
            end = field.end()
        return [*pieces, word[end:]]


def _pattern(placeholder: bytes) -> re.Pattern[bytes]:
    # -I takes the place of {} and {N}, but not of {.} and the like.
    part = rb"(?P<part>//|/\.|/|\.)" + (b"?" if placeholder == b"{}" else b"")
    field = rb"\{(?:(?P<position>-?\d{1,9})\s*)?%b\}|\{(?P<counter>[#%%])\}" % part
    return re.compile(re.escape(placeholder) + b"|" + field)


def _repeats(unit: _Unit) -> bool:
    return any(isinstance(piece, _Field) and piece.repeats for piece in unit)


def _text(piece: bytes | _Field) -> bytes:
    return piece if isinstance(piece, bytes) else b"_"


def _with_contexts(words: list[_Unit]) -> list[_Unit]:
    """Note in each field which quotes are open around it."""
    pieces = [piece for word in words for piece in (*word, b" ")]
    starts = accumulate((len(_text(piece)) for piece in pieces), initial=0)
    fields = [start for piece, start in zip(pieces, starts, strict=False) if type(piece) is _Field]
    found = iter(contexts(b"".join(map(_text, pieces)), fields))
    return [
        [p if isinstance(p, bytes) else p._replace(context=next(found)) for p in word]
        for word in words
    ]


def _units(word: _Unit, repeats_context: bool) -> Iterator[_Unit]:
    """Cut a word into units. Under -N and -X, text that touches a field is repeated with it."""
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
