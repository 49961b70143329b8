"""Blocks as Markdown."""

import re
import textwrap

from blocks import NOTICE, Block, Code, Heading, Table


def page(title: str, blocks: list[Block]) -> str:
    return "\n\n".join([f"<!-- {NOTICE} -->", f"# {title}", *map(_block, blocks)]) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * (level + 1)} {text}"
        case Code(text, language):
            return f"```{language}\n{text}\n```"
        case Table(titles, rows):
            return "\n".join([_row(titles), "|---" * len(titles) + "|", *map(_row, rows)])
        case _:
            lines = textwrap.fill(_inline(block), 100, break_on_hyphens=False)
            return re.sub(
                r"\n(?=[-+#>]|\d+\.)", " ", lines
            )  # or it would begin a list or a heading


def _row(cells: tuple[str, ...]) -> str:
    return "| " + " | ".join(_inline(cell).replace("|", r"\|") for cell in cells) + " |"


def _inline(text: str) -> str:
    return re.sub(r"(`[^`]*`)|([*<$])", lambda found: found[1] or f"\\{found[2]}", text)
