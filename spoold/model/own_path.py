"""How a submitted script can run as it was submitted, and still find itself where it lay.

Only a copy is sure to hold the submitted text, and only the original has the neighbours. The shell
and Python can be given both: they run the copy under the original's name. Any other script that
looks at its own path must run in place. Which kind a script is, is judged from its text.
"""

import re
from typing import NamedTuple

from spoold.errors import Refusal
from spoold.model.launch import Need

_MOST_READ = 1 << 20
_SHORT = 4096

_SHELL = re.compile(r"(.*/)?(ba|da|a)?sh")
_PYTHON = re.compile(r"(.*/)?python[\d.]*")

# Each of these is given the original's path and then the copy's.
_SHELL_ALIAS = 'spoold_copy=$1; shift; . "$spoold_copy"'
_PYTHON_ALIAS = """\
import os, sys
del sys.argv[0]
__file__ = sys.argv[{file}]
sys.path[:] = [p or os.path.dirname(os.path.realpath(sys.argv[0])) for p in sys.path]
with open(sys.argv.pop(), "rb") as spoold_copy:
    spoold_copy = compile(spoold_copy.read(), __file__, "exec")
exec(spoold_copy)"""

_ZERO = re.compile(rb"\$\{?0")
_SOURCES = re.compile(rb"(?:^|[\s;&|({])(?:\.|source)[ \t]+\S")
_SOURCED = re.compile(rb"(?:^|[\s;&|({])(?:\.|source)[ \t]+(.{1,300})")
_PATH = re.compile(rb"[\w./+-]*[./][\w./+-]*\w")
_NAMES_ITS_CALLER = re.compile(rb"BASH_SOURCE\[(?!0\])[^\n]{1,40}?\](?!##)")
_MAY_LOOK = re.compile(rb"\$\{?[0_!]|BASH_|/proc/|source|eval|caller|(?<![^\s;&|({])\.[ \t]")
_COMMENT_OR_LITERAL = re.compile(rb"""("(?:\\.|[^"\\])*"|\\.)|'[^']*'|(?<!\S)#.*""")
_ASKS_IF_SOURCED = re.compile(
    rb"\$\{?BASH_SOURCE\S{0,20} [=!]?= \S+|\$\{?0\S{0,3} [=!]?= \S{0,3}BASH_SOURCE|\( ?return\b"
)
_WANTS_ONLY_A_NAME = re.compile(
    rb"(?:dirname|basename|readlink|realpath|echo|printf|[Uu]sage)[^\n;|&()<]*"
)
_OPENS_ITSELF = re.compile(rb'(?:^|[\s<(])"?\$(?:0|\{0\})"?(?![^\s;)|&])')
_WANTS_DIRECTORY = re.compile(rb"dirname[^\n]{0,40}\$\{?0|\$\{0%")
_SELF = rb"""(?:-- )?"?\$\{?(?:0|BASH_SOURCE[]0[]*)\}?"?"""
_REAL_SELF = rb"""(?:%b|"?\$\((?:readlink -f|realpath) +%b\)"?)""" % (_SELF, _SELF)
_DIRNAME = rb"""(?:\$\( ?dirname +%b ?\)|\$\{0%%/\*\})""" % _REAL_SELF
_HERE = rb"""(?:%b|\$\( ?cd +(?:-- )?"?%b"?[^\n/]{0,9}(?:/dev/null[^\n/]{0,9})? pwd[ P-]*\))""" % (
    _DIRNAME,
    _DIRNAME,
)
_STATEMENT = rb"(?m)(?:^|; )%b *(?:;|$)"
_KEEPS_DIRECTORY = re.compile(_STATEMENT % (rb'(?:readonly |export )?(\w+)="?%b"?' % _HERE))
_CD = re.compile(rb"(?:^|[;&|] ?)[ \t]*(?:cd|pushd) ", re.MULTILINE)
_FINDS_PROCESSES = re.compile(rb"\b(?:pidof|pgrep|ps -C) .{0,200}")
_KEEPS_NAME = re.compile(rb"basename.{0,6}\$\{?0|\$\{0##")
_STARTS_ITSELF_AGAIN = re.compile(
    rb"multiprocessing|ProcessPool|open\((?:__file__|sys\.argv\[0\])[,)]"
)
_NAMES_ITSELF = re.compile(
    rb"\$\{?0\b|BASH_SOURCE|__(?:file|FILE|dir|DIR)__|__dirname|__filename|import\.meta|FindBin"
    rb"|\$PROGRAM_NAME|require_relative|(?:require\(|from )['\"]\.\.?/"
)


class Placement(NamedTuple):
    argv: list[str]  # the path of what runs is appended
    need: Need | None = None


def is_blind(interpreter: list[str], text: bytes) -> bool:
    """Tell whether a script surely never looks at its own path, as most short ones do not."""
    is_short_shell = interpreter and len(text) <= _SHORT and _SHELL.fullmatch(interpreter[0])
    return bool(is_short_shell) and not _MAY_LOOK.search(text)


def place(interpreter: list[str], name: str, text: bytes, original: str | None) -> Placement:
    """Return how to start a script. `original` is the path that it was submitted from, if any."""
    text = text[:_MOST_READ]
    found = _place_original(interpreter, text, original) if original else Placement(interpreter)
    if not _seeks_its_process(name, text):
        return found
    return Placement([], "file" if found.need in ("file", "directory") else found.need and "either")


def libraries(text: bytes) -> list[bytes]:
    """Return what may be the paths of the files that a shell script sources, or their ends."""
    return [path for line in _SOURCED.findall(text[:_MOST_READ]) for path in _PATH.findall(line)]


def seeks_its_caller(library: bytes) -> bool:
    """Tell whether a library may want the path of the script that has sourced it."""
    return bool(_NAMES_ITS_CALLER.search(_COMMENT_OR_LITERAL.sub(rb"\1", library)))


def unaliased(argv: list[str]) -> list[str] | None:
    """Return the bash of a placement that runs the copy under the original's name, if it is one."""
    return argv[:-3] if argv[-2:-1] == [_SHELL_ALIAS] and "--norc" in argv else None


def locks_itself(text: bytes) -> bool:
    """Tell whether a script may take a lock on its own file."""
    text = text[:_MOST_READ]
    return b"flock" in text and bool(_NAMES_ITSELF.search(text))


def require_no_neighbour(text: bytes) -> None:
    """Refuse a script that has no original and plainly sources a file beside it, or goes above it.

    A shell would go on without that file, or write into the state, and could end in success.
    """
    if not _ZERO.search(text := text[:_MOST_READ]) and b"BASH_SOURCE" not in text:
        return
    code = re.sub(rb"(?m)^#.*", b"", text)
    kept = [name for name in _KEEPS_DIRECTORY.findall(code)[:9] if code.count(name + b"=") == 1]
    here = rb'"?(?:%b)"?' % b"|".join([_HERE, *(rb"\$\{?%b\}?" % name for name in kept)])
    remedy = "by its full path, or give the script's path to `spoold submit`"
    if re.search(rb"(?m)^cd +%b/\.\." % here, code):
        raise Refusal(
            f"it goes to the directory above its own, and a copy has none. Name that {remedy}"
        )
    if re.search(rb"(?m)^cd +%b(?:[ ;]|$)" % here, code) and len(_CD.findall(code)) == 1:
        here = rb'(?:%b|"?\.)' % here
    line = re.search(_STATEMENT % (rb'(?:\.|source) +%b/([\w./-]{1,200})"?' % here), code)
    if line and code.count(line[1]) == 1:
        raise Refusal(
            f"it reads {line[1].decode()} from its own directory, and a copy has no neighbours. "
            f"Name that file {remedy}"
        )


def _seeks_its_process(name: str, text: bytes) -> bool:
    """Tell whether a script looks for other runs of itself, as with `pidof -x`.

    They have its name only if the kernel reads the #! line, so no interpreter may be put first.
    """
    if not text.startswith(b"#!") or not (lines := _FINDS_PROCESSES.findall(text)):
        return False
    words = name.encode(errors="surrogateescape"), b"$" if _KEEPS_NAME.search(text) else b"$0"
    return any(word in line for line in lines for word in words)


def _place_original(interpreter: list[str], text: bytes, original: str) -> Placement:
    if not interpreter:  # a compiled program
        return Placement([], "file" if b"$ORIGIN" in text else "either")
    if _SHELL.fullmatch(interpreter[0]):
        return _place_shell(interpreter, text, original)
    if _PYTHON.fullmatch(interpreter[0]):
        return _place_python(interpreter, text, original)
    is_awk = "awk" in interpreter[0]  # whose $0 is a line of input
    return Placement(interpreter, "file" if _NAMES_ITSELF.search(text) and not is_awk else "either")


def _place_shell(shell: list[str], text: bytes, original: str) -> Placement:
    code, asks_if_sourced = _ASKS_IF_SOURCED.subn(b"", _COMMENT_OR_LITERAL.sub(rb"\1", text))
    if b"BASH_SOURCE" in code or _OPENS_ITSELF.search(_WANTS_ONLY_A_NAME.sub(b"", code)):
        return Placement(shell, "file")
    # The alias sources the script, which would then do nothing, or be refused for its archive.
    if asks_if_sourced or b"\0" in text:
        return Placement(shell, "file" if _ZERO.search(code) else None)
    if not _ZERO.search(text) and not _SOURCES.search(code):  # a library may look at $0 for it
        return Placement(shell)
    flags = ["--norc"] * shell[0].endswith("bash")  # under ssh, `bash -c` would read ~/.bashrc
    flags += [word for word in shell[1:] if word not in ("-", "--")]
    argv = [shell[0], *flags, "-c", _SHELL_ALIAS, original]
    return Placement(argv, "directory" if _WANTS_DIRECTORY.search(code) else "name")


def _place_python(python: list[str], text: bytes, original: str) -> Placement:
    names_itself = b"__file__" in text or b"inspect." in text
    if _STARTS_ITSELF_AGAIN.search(text) and (names_itself or b"argv[0]" in text):
        return Placement(python, "file")
    argv = [*python, "-c", _PYTHON_ALIAS.format(file=0 if names_itself else 1), original]
    return Placement(argv, "directory" if names_itself else "name")
