"""xargs's default input: blanks part arguments, and quotes and backslashes protect blanks."""

import re
from collections.abc import Callable, Iterable, Iterator

from spoold.errors import Refusal
from spoold.gnu.input import TooLong

Word = tuple[bytes, bool]  # an argument, and whether it ends a line as -L counts lines

# Plain text, and then whatever stopped it: a separator, a quotation or an escaped byte.
_PIECE = rb"""([^%b'"\\]*+)(?:([%b])|'([^'\n]*+)'|"([^"\n]*+)"|\\(.))?"""
_SEPARATOR, _ESCAPED = 2, 5


class Words:
    """Splits input that comes in chunks, wherever one chunk ends and the next begins."""

    def __init__(self, whole_lines: bool, end_marker: bytes | None, limit: int) -> None:
        separators = b"\n" if whole_lines else b" \t\n"
        piece = _PIECE % (separators, separators)
        self._first_piece = re.compile(rb"\s*+" + piece, re.DOTALL).match
        self._next_piece = re.compile(piece, re.DOTALL).match
        self._end_marker = end_marker
        self._limit = limit
        self._word: bytes | None = None  # the part of the current word that has been read
        self._after_escaped_blank = False
        self._rest = b""  # a backslash or an open quotation that the next chunk may complete

    def split(self, chunks: Iterable[bytes], put_back: Callable[[int], None]) -> Iterator[Word]:
        starts_line = True
        for chunk in chunks:
            for word, separator, is_continued, unread in self._feed(self._rest + chunk):
                if word == self._end_marker:
                    put_back(unread)
                    return
                starts_line = separator == b"\n"
                yield word, starts_line and not is_continued
        # GNU's own rules for input that stops short of a newline.
        if self._rest[:1] in (b"'", b'"') and (self._word or self._rest[1:]):
            raise _unmatched(self._rest)
        if self._word and not (starts_line and self._word == self._end_marker):
            yield self._word, False

    def _feed(self, data: bytes) -> Iterator[tuple[bytes, bytes, bool, int]]:
        """Yield each whole word, its separator, whether its line goes on, and the bytes left."""
        position = 0
        while True:
            match = self._first_piece if self._word is None else self._next_piece
            piece = match(data, position)
            assert piece  # every part of it is optional
            position = piece.end()
            plain = piece[1]
            kind = piece.lastindex or 1  # the group of _PIECE that stopped the plain text
            quoted = piece[kind] if kind > _SEPARATOR else b""
            word = (self._word or b"") + plain + quoted
            if len(word) > self._limit:
                raise TooLong(self._limit)
            is_continued = self._after_escaped_blank and not plain
            self._after_escaped_blank = kind == _ESCAPED and quoted in b" \t"
            if kind == _SEPARATOR:
                self._word = None
                yield word, piece[kind], is_continued, len(data) - position
            elif kind > _SEPARATOR:
                self._word = word
            else:
                self._word = word or self._word
                self._after_escaped_blank = is_continued
                self._hold(data[position:])
                return

    def _hold(self, rest: bytes) -> None:
        quotation, newline, _ = rest[1:].partition(b"\n")
        if len(self._word or b"") + len(quotation) > self._limit:
            raise TooLong(self._limit)
        if newline:
            raise _unmatched(rest)
        self._rest = rest


def _unmatched(quotation: bytes) -> Refusal:
    kind = "single" if quotation.startswith(b"'") else "double"
    return Refusal(f"unmatched {kind} quote in the input. Use -0 or -d to take quotes as text.")
