"""What counts as a script, what its header says, and how it starts."""

import re
import shlex
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Sequence

from spoold.errors import Refusal
from spoold.model import options, values
from spoold.model.options import Settings

MAX_SIZE = 64 << 20
MAX_HEADER = 64 << 10
TOO_LARGE = f"it is larger than {MAX_SIZE >> 20} MiB. Keep data in a file of its own."
COMMAND_LINE = re.compile(rb"^[^\S\n]*[^#\s].*", re.MULTILINE)  # neither blank nor a comment

_ELF = b"\x7fELF"
_EXTENSIONS = ("", "sh", "bash", "py")
_DOCUMENT = re.compile("README|LICEN[CS]E|COPYING|NOTES|TODO|CHANGELOG|Makefile")
_NOT_SHELL = re.compile(rb"(?i)\s*(<\?|<!|<html|%PDF|%!PS|@echo off)")  # PHP, XML and the like
_FOR_ENV = re.compile(r"\w[\w.+-]*|-S *\w[\w.+-]*( +-\w+)*")  # a program; after -S, its flags too
_BLOCK = 512  # a full disk, a limit on size or a broken transfer cuts at a multiple of this
_AN_OPTION = "|".join(options.OPTIONS).replace("_", "[-_]")
# How a header begins. Its colon may be missing where an option follows.
HEADER_MARK = rf"#+[ \t]*spoold(?:[ \t]*:|[ \t]+(?=(?:{_AN_OPTION})=))"
_HEADER_LINE = re.compile(rf"^[ \t]*{HEADER_MARK}(.*)".encode(), re.MULTILINE | re.IGNORECASE)
_SETTING = re.compile(
    r"""\s*(?P<name>[^\s=]+)(?:(?:=|\s+=\s*)(?P<value>(?:"[^"]*"|'[^']*'|[^\s"'])*))?(?=\s|$)"""
)


def tidy(source: bytes) -> bytes:
    """Return the copy that runs: plain, and with no blank lines above its #! line."""
    text = plain(source)
    stripped = text.lstrip()
    return stripped if stripped.startswith(b"#!") else text


def plain(source: bytes) -> bytes:
    """Return the text without a BOM, and with Unix line ends."""
    if source.startswith(_ELF):
        return source
    if source.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) or source[:4].count(0) >= 2:
        raise Refusal("it is UTF-16 text, or not text at all. Save it as UTF-8.")
    text = source.removeprefix(BOM_UTF8)
    if b"\r" not in text:
        return text
    if b"\0" not in text:
        line_end = b"\r\n" if b"\n" in text else b"\r"
        return text.replace(line_end, b"\n").removesuffix(b"\r")
    # A self-extracting script. Its archive must pass untouched, and has no clear beginning.
    if not text.partition(b"\n")[0].endswith(b"\r"):
        return text
    archive = text.rfind(b"\n", 0, text.index(0)) + 1
    return text[:archive].replace(b"\r\n", b"\n") + text[archive:]


def interpreter(name: str, text: bytes, shell: Sequence[str]) -> list[str]:
    """Return the command that the tidied script's path is appended to; none for a program."""
    if text.startswith(_ELF):
        return []
    first_line = text[:4096].partition(b"\n")[0]
    extension = _extension(name)
    if b"\0" not in first_line:
        if first_line.startswith(b"#!"):
            return _named_by(first_line)
        if extension in _EXTENSIONS and not _NOT_SHELL.match(text):
            return ["python3"] if extension == "py" else list(shell)
    raise Refusal("it is not a script. Start it with a #! line.")


def starts_itself(text: bytes) -> bool:
    """Tell whether the kernel can start a tidied script, given only its path."""
    return text.startswith((b"#!/", b"#! /", _ELF))


def require_whole(source: bytes) -> None:
    """Refuse a text that stops in the middle of a line, just where a failed copy would stop."""
    if not len(source) % _BLOCK and not source.endswith((b"\n", b"\r")) and b"\0" not in source:
        raise Refusal(
            f"it looks cut off: it stops in the middle of a line, after {len(source):,} bytes. "
            "Copy it again, or end it with a newline if it is whole."
        )


def is_meant_as_one(name: str, beginning: bytes) -> bool:
    """Tell whether a file is meant as a script. A broken one is an error, but data is left out."""
    if beginning.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        beginning = beginning.decode("utf-16", "ignore").encode()
    if beginning.removeprefix(BOM_UTF8).lstrip().startswith((b"#!", _ELF)):
        return True
    if _extension(name):
        return _extension(name) in _EXTENSIONS
    return b"\0" not in beginning and not _DOCUMENT.fullmatch(name)


def _extension(name: str) -> str:
    return name.rpartition(".")[2].lower() if "." in name[1:] else ""


def _named_by(line: bytes) -> list[str]:
    """Split a #! line as the kernel does: a program, and all the rest as one argument."""
    command = [part.decode(errors="surrogateescape") for part in line[2:].strip().split(None, 1)]
    if not command:
        raise Refusal("its #! line names no interpreter.")
    # Doing env's search ourselves lets the reason name an interpreter that is missing.
    if command[0] in ("/usr/bin/env", "/bin/env") and _FOR_ENV.fullmatch(command[-1]):
        return command[-1].removeprefix("-S").split()
    return command


def header(text: bytes) -> Settings:
    """Return the options on `# spoold:` lines among the leading comments of a tidied script."""
    first_command = COMMAND_LINE.search(text)
    end = first_command.start() if first_command else len(text)
    pairs: list[tuple[str, object]] = []
    length = 0
    try:
        for line in _HEADER_LINE.finditer(text, 0, end):
            length += line.end() - line.start()
            if length > MAX_HEADER:
                raise Refusal(f"it is longer than {MAX_HEADER >> 10} KiB.")
            pairs += header_pairs(line[1].decode(errors="surrogateescape").strip())
        return options.parse(pairs)
    except Refusal as mistake:
        raise Refusal(f'its "# spoold:" header has a mistake: {mistake}') from None


def late_header(text: bytes) -> str | None:
    """Return a remark on a header line that comes too late to count.

    It is no refusal, since the line may be meant for a script that this one writes.
    """
    first_command = COMMAND_LINE.search(text)
    if not first_command or not (line := _HEADER_LINE.search(text, first_command.end())):
        return None
    number = text.count(b"\n", 0, line.start()) + 1
    return f'the "# spoold:" on line {number} sets nothing, since a command stands above it'


def header_pairs(line: str) -> list[tuple[str, object]]:
    """Return the names and values that follow `# spoold:` on one line."""
    pairs: list[tuple[str, object]] = []
    position = 0
    while position < len(line):
        setting = _SETTING.match(line, position)
        if not setting:
            raise Refusal("a quote is not closed, or a name is missing. Write name=value.")
        name, value = setting["name"], setting["value"]
        if name.startswith("#"):
            break
        pairs.append((name, _bare(name) if value is None else _unquote(value)))
        position = setting.end()
    return pairs


def _bare(name: str) -> bool:
    """Return the value of a name that stands alone, as only a switch may."""
    option = options.OPTIONS.get(options.canonical(name))
    if option and option.parse not in (values.switch, values.switch_or_word):
        raise Refusal(f"{name} has no value. Write {name}=VALUE.")
    return True


def _unquote(value: str) -> str:
    lexer = shlex.shlex(value, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    return "".join(lexer)
