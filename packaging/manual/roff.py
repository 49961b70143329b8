"""Blocks as a manual page."""

import re

from blocks import NOTICE, Block, Code, Heading, Table

# Unescaped, these are set as typographers' marks, and a command could not be copied.
_ESCAPES = str.maketrans({"\\": r"\e", "-": r"\-", "'": r"\(aq", "~": r"\(ti", "^": r"\(ha"})


def page(name: str, section: int, blocks: list[Block]) -> str:
    head = [rf".\" {NOTICE}", f'.TH {name.upper()} {section} "" spoold', ".nr HY 0", ".nh", ".ad l"]
    return "\n".join([*head, *map(_block, blocks)]) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text, 1):
            return f".SH {_inline(text.upper())}"
        case Heading(text):
            return f".SS {_inline(text)}"
        case Code(text):
            return f".PP\n.RS 4\n.EX\n{_plain(text)}\n.EE\n.RE"
        case Table(titles, rows):
            return "\n".join(_entry(titles, row) for row in rows)
        case _:
            return f".PP\n{_inline(block)}"


def _entry(titles: tuple[str, ...], row: tuple[str, ...]) -> str:
    """A real table would not fit a terminal, so each cell takes a line."""
    cells = [
        cell if title == "Meaning" else f"{title}: {cell}"
        for title, cell in zip(titles[1:], row[1:], strict=True)
        if cell
    ]
    return f".TP\n{_inline(row[0])}\n" + "\n.br\n".join(map(_inline, cells))


def _inline(text: str) -> str:
    return re.sub(r"`([^`]*)`", r"\\fB\1\\fR", _plain(text))


def _plain(text: str) -> str:
    return re.sub(r"(?m)^\.", r"\\&.", text.translate(_ESCAPES))
