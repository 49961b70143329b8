"""What the text of a script says about its use of its own path. All of it is guesswork, and blunt.

An installed script runs in place whatever is said here (process/original.py). A new one may be
overwritten by the loop that submits it, so its stored copy runs, under an *alias*: a command that
gives the copy the original's name. `need_of` finds the scripts for which that will not do.
"""

import re

from spoold.errors import Refusal
from spoold.model.launch import Need

_MOST_READ = 1 << 20
_SHORT = 4096

_SHELL = re.compile(r"(.*/)?(ba|da|a)?sh")
_PYTHON = re.compile(r"(.*/)?(python|pypy)[\d.]*")
_PERL = re.compile(r"(.*/)?perl[\d.]*")

# These two are given the original's path and then the copy's. The shell's uses eval, since a
# sourced script would find that it has a caller. bash lets the arrays of its call stack be set only
# if they came from the environment, and then keeps them up as it does for a script file. A trace
# by -x starts within the eval, or it would print the whole text. The `:` sets `$_`.
_CALL_STACK = ["/usr/bin/env", "BASH_SOURCE=", "BASH_LINENO=", "FUNCNAME="]
_SHELL_ALIAS = (
    '{ case $- in *x*) set +x; set -- "$1" "set -x;"; esac; } 2>/dev/null; '
    'unset BASH_SOURCE BASH_LINENO FUNCNAME && spoold_text=$(command -p cat "$1") || exit 126; '
    'if [ "${BASH_VERSION-}" ]; then BASH_SOURCE[0]=$0; BASH_LINENO[0]=0; FUNCNAME[0]=main; fi; '
    'eval "unset spoold_text; set --; : \\"\\$0\\"; ${2-} $spoold_text"'
)
_PYTHON_ALIAS = """\
import os, sys
del sys.argv[0]
__file__ = sys.argv[0]
sys.path[:] = [p or os.path.dirname(os.path.realpath(__file__)) for p in sys.path]
with open(sys.argv.pop(), "rb") as spoold_copy:
    spoold_copy = compile(spoold_copy.read(), __file__, "exec")
exec(spoold_copy)"""

_COMMENT_LINE = re.compile(rb"(?m)^[ \t]*#.*")
_ASKS_FOR_DIRECTORY = re.compile(
    rb"""(?x) (dirname | =\S{0,3}(readlink|realpath)\ ) .{0,60}
                (\$\{?0\b | BASH_SOURCE | __file__ | __FILE__ | argv\[0\])
    | \$\{ (0 | BASH_SOURCE[^}%]{0,20}) %+/
    | __file__ .{0,30} \.(parent|with_name) | sys\.path\[0\]
    | FindBin | __DIR__ | __dir__ | __dirname"""
)
# Under an alias, these uses of its path are as good as by hand, whatever has become of the file.
_USES_ONLY_THE_NAME = re.compile(
    rb"""(?x) (dirname|basename) [^\n;|&)]{0,60} \$\{?(0|BASH_SOURCE)
    | (echo|print|[Uu]sage) [^\n;|&()<]*
    | \$\{?(0|BASH_SOURCE)\S{0,9} \ [=!]?=\ \S+ | \ [=!]?=\ "?\$\{?(0|BASH_SOURCE)"""
)
# What no alias can give it: a process that is named after it, its own text to read or start, and an
# empty FUNCNAME outside functions.
_NEEDS_MORE_THAN_AN_ALIAS = rb"""(?x) \0 | FUNCNAME
    | \b(pgrep|pidof|ps\ +[-aux]) | /proc/\S{1,9}/(comm|cmd|fd/255)
    | (^ | [\s<=] | \((?=")) "? \$\{? (0|BASH_SOURCE[]0[]*) \}? "? (?![^\s;)|&])
    | open\( ([\w.]{0,20}path\()? (__file__ | sys\.argv\[0\]) [,)] | __file__\)\.(read|open)
    | multiprocessing | ProcessPool"""
# In any language but the shell and Python, each mention of its path counts.
_NEEDS_MORE_THAN_A_COPY = (
    _NEEDS_MORE_THAN_AN_ALIAS
    + rb"""| \$\{?0\b | __(file|FILE|dir|DIR|DATA|END)__ | __dirname | __filename | import\.meta
    | FindBin | \$PROGRAM_NAME | require_relative | (require\(|from\ )['"]\.\.?/"""
)
_MAY_FIND_ITS_PATH = re.compile(
    rb"\$\{?[0_!]|BASH_|/proc/|source|eval|caller|(?<![^\s;&|({])\.[ \t]"
)


def alias(interpreter: list[str], original: str) -> list[str] | None:
    """Return the command that runs a copy, whose path is appended, under the original's name."""
    if interpreter and _SHELL.fullmatch(shell := interpreter[0]):
        flags = ["--norc"] if shell.endswith("bash") else []  # under ssh, -c reads ~/.bashrc
        flags += [word for word in interpreter[1:] if word not in ("-", "--")]
        return [*_CALL_STACK, shell, *flags, "-c", _SHELL_ALIAS, original]
    if interpreter and _PYTHON.fullmatch(interpreter[0]):
        return [*interpreter, "-c", _PYTHON_ALIAS, original]
    if interpreter and _PERL.fullmatch(interpreter[0]):  # it reaches $0 alone, for modules' sake
        digits = original.encode(errors="surrogateescape").hex()
        words = filter(None, (word.removesuffix("--").strip() for word in interpreter))
        return [*words, f"-M5;BEGIN{{$0=pack('H*','{digits}')}}"]
    return None


def need_of(interpreter: list[str], text: bytes) -> Need | None:
    """Return what a script needs of the file that it was submitted from."""
    if not interpreter:  # a compiled program, which may load libraries from beside itself
        return "file" if b"$ORIGIN" in text else None
    code = _code(text)
    if _SHELL.fullmatch(interpreter[0]) or _PYTHON.fullmatch(interpreter[0]):
        needs_file = re.search(_NEEDS_MORE_THAN_AN_ALIAS, _USES_ONLY_THE_NAME.sub(b"", code))
    else:
        needs_file = re.search(_NEEDS_MORE_THAN_A_COPY, code)
    if needs_file:
        return "file"
    return "directory" if b"__file__" in code or _ASKS_FOR_DIRECTORY.search(code) else None


def require_standalone(text: bytes) -> None:
    """Refuse a script that has no original and asks for its own directory.

    It would find nothing there, or leave its work there, and could still end in success.
    """
    code = _code(text).partition(b"\0")[0]
    if found := _ASKS_FOR_DIRECTORY.search(code):
        line = code.count(b"\n", 0, found.start()) + 1
        raise Refusal(
            f"it asks for its own directory on line {line}, and its copy would run in an empty "
            "one. Give its path to `spoold submit`, or put "
            '"# spoold: standalone" at its top if a copy is fine.'
        )


def locks_itself(interpreter: list[str], text: bytes) -> bool:
    """Tell whether a script may take a lock on its own file."""
    return bool(interpreter) and b"flock" in text and need_of(interpreter, text) == "file"


def never_sees_its_path(interpreter: list[str], text: bytes) -> bool:
    """Tell whether a script surely never learns its own path, as most short ones do not."""
    if not interpreter or not _SHELL.fullmatch(interpreter[0]):
        return False
    return len(text) <= _SHORT and not _MAY_FIND_ITS_PATH.search(text)


def _code(text: bytes) -> bytes:
    return _COMMENT_LINE.sub(b"", text[:_MOST_READ])
