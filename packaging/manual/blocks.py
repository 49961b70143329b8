"""What a page is made of. In any text but `Code`, backquotes mark what is typed as it stands."""

from typing import NamedTuple


class Heading(NamedTuple):
    text: str
    level: int = 1


class Code(NamedTuple):
    text: str
    language: str = "text"


class Table(NamedTuple):
    """The first column names a thing. A cell may be empty."""

    titles: tuple[str, ...]
    rows: list[tuple[str, ...]]


Paragraph = str
Block = Heading | Code | Table | Paragraph

NOTICE = "Made by `make docs` from the source and packaging/manual. Do not edit."
