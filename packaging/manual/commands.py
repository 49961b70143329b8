"""The commands, from the text that their --help shows."""

import inspect
import io
import re
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout

import click

from blocks import Block, Code, Heading, Table
from spoold.cli import DROP_INS, drop_ins
from spoold.cli.group import SECTIONS, spoold

_ROOT = click.Context(spoold, info_name="spoold", **spoold.context_settings)


def introduction() -> list[Block]:
    return list(_help(spoold))


def shared_flags() -> Table:
    return _flags(spoold.get_params(_ROOT), _ROOT)


def by_section() -> Iterator[Block]:
    for title, names in SECTIONS.items():
        yield Heading(title)
        for name in names:
            yield Heading(f"spoold {name}", level=2)
            yield from _drop_in(name) if name in DROP_INS else _click_command(name)


def _click_command(name: str) -> Iterator[Block]:
    command = spoold.get_command(_ROOT, name)
    assert command
    context = click.Context(command, _ROOT, name)
    yield Code(" ".join([context.command_path, *command.collect_usage_pieces(context)]))
    yield from _help(command)
    own = [each for each in command.params if isinstance(each, click.Option) and each.expose_value]
    if (flags := _flags(own, context)).rows:
        yield flags


def _help(command: click.Command) -> Iterator[Block]:
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        if paragraph.startswith("\b\n"):
            title, _, body = paragraph.removeprefix("\b\n").partition("\n")
            yield from _verbatim(title, body)
        else:
            yield " ".join(paragraph.split())


def _flags(parameters: Iterable[click.Parameter], context: click.Context) -> Table:
    records = filter(None, (each.get_help_record(context) for each in parameters))
    # click ends a number's help with its range, as in [x>=0].
    rows = [(f"`{flag}`", re.sub(r"\s*\[[^]]*x[<>][^]]*]$", "", text)) for flag, text in records]
    return Table(("Flag", "Meaning"), list(rows))


def _drop_in(name: str) -> Iterator[Block]:
    with redirect_stdout(io.StringIO()) as shown:
        drop_ins.run(name, ["--help"])
    usage, *paragraphs = shown.getvalue().strip().split("\n\n")
    yield Code(usage.removeprefix("Usage: "))
    for paragraph in paragraphs:
        title, _, body = paragraph.partition("\n")
        if not title.endswith(":"):
            yield " ".join(paragraph.split())
        elif title.startswith("Example"):
            yield from _verbatim(title, body)
        else:
            yield title
            yield Table((title.removesuffix(":"), "Meaning"), list(_columns(body)))


def _columns(body: str) -> Iterator[tuple[str, ...]]:
    """Two or more spaces end a term, and a deeper line goes on from the one before."""
    for entry in re.split(r"\n(?=  \S)", body):
        term, meaning = re.split(r"\s{2,}", entry.strip(), maxsplit=1)
        yield f"`{term}`", " ".join(meaning.split())


def _verbatim(title: str, body: str) -> Iterator[Block]:
    if title.endswith(":"):
        yield title
        yield Code(textwrap.dedent(body), "sh" if title.startswith("Example") else "text")
    else:
        yield Code(f"{title}\n{body}")
