"""The shell that runs each job, and the jobs that can do without it."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from spoold.gnu.flags import Unsupported
from spoold.gnu.parallel.quoting import quote
from spoold.process import tree

# These shells read quotes as POSIX says. Under any other an argument could become code.
_SHELLS = {b"sh", b"bash", b"dash", b"ash", b"ksh", b"ksh93", b"mksh", b"zsh", b"yash", b"posh"}
_WORD = rb"(?:[-\w./+:,@=]|'[^']*')++"
_PLAIN_COMMAND = re.compile(rb"([-\w./+]++)(?: ++%b)*+ *" % _WORD)


class Shell:
    """Turns a job's code into the words to exec."""

    def __init__(self, environment: Mapping[bytes, bytes], program: bytes) -> None:
        """`program` is the first word of every job, or empty if that varies."""
        self.path = _choose(environment)
        # Another shell, or BASH_ENV, may read a start-up file that changes what a word means.
        is_known = os.path.basename(self.path) in (b"sh", b"bash", b"dash")
        self._may_skip = is_known and not environment.keys() & {b"BASH_ENV", b"SHELLOPTS"}
        is_file = self._may_skip and self._finds_on_disk(program, environment)
        self._file_program = program if is_file else None

    def command(self, code: bytes) -> list[bytes]:
        return [self.path, b"-c", code]

    def shortcut(self, code: bytes) -> list[bytes] | None:
        """Return the words of `code`, if the shell would do no more than exec them.

        Leaving the shell out halves the cost of a short job.
        """
        plain = self._may_skip and _PLAIN_COMMAND.fullmatch(code)
        if not plain or not (b"/" in plain[1] or plain[1] == self._file_program):
            return None
        return [word.replace(b"'", b"") for word in re.findall(_WORD, code)]

    def _finds_on_disk(self, program: bytes, environment: Mapping[bytes, bytes]) -> bool:
        """Ask the shell whether `program` is a file, and no builtin, keyword or function."""
        if b"/" in program or not _PLAIN_COMMAND.fullmatch(program):
            return False
        question = b"case $(command -v -- %b) in /*) exit 0;; esac; exit 1" % quote(program)
        pid = os.posix_spawnp(self.path, self.command(question), environment)
        return os.waitpid(pid, 0)[1] == 0


def check_choice() -> None:
    """Refuse a PARALLEL_SHELL whose quoting is not known."""
    chosen = os.environb.get(b"PARALLEL_SHELL")
    if chosen and os.path.basename(chosen) not in _SHELLS:
        raise Unsupported("parallel", f"{os.fsdecode(chosen)} as PARALLEL_SHELL")


def _choose(environment: Mapping[bytes, bytes]) -> bytes:
    """Return PARALLEL_SHELL, else the calling shell, else SHELL, else /bin/sh."""
    if chosen := environment.get(b"PARALLEL_SHELL"):
        return chosen
    shells = (_calling_shell(), environment.get(b"SHELL", b""))
    shell = next((path for path in shells if os.path.basename(path) in _SHELLS), b"/bin/sh")
    # Bash execs the last command of `bash -c`, so the shell that exported them may be gone.
    has_functions = any(name.startswith(b"BASH_FUNC_") for name in environment)
    return b"bash" if has_functions and not shell.endswith(b"bash") else shell


def _calling_shell() -> bytes:
    with suppress(OSError):  # at another user's process
        for process in tree.lineage(os.getppid()):
            if os.path.basename(program := os.readlink(b"/proc/%d/exe" % process.pid)) in _SHELLS:
                return program
    return b""
