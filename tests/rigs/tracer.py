"""strace on a live process: list its steps, halt it after one, or make a call void or fail.

So the source needs no hooks, and a step that is added to it is tested without anyone listing it.
"""

import os
import re
import signal
import subprocess
import tempfile
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from tests.rigs import needs, processes
from tests.rigs.waiting import PATIENCE, until

# What changes the disk, or tells another process of a change; a runner's chdir follows its spawn.
# A "?" call may be unknown to a CPU.
LASTING = (
    "?mkdir,mkdirat,?rename,?renameat,renameat2,?unlink,unlinkat,?rmdir,pwrite64,fsync,fdatasync,"
    "sendto,sendmsg,clone,clone3,?vfork,chdir"
)


class Step(NamedTuple):
    call: str
    number: int  # among the calls of that name since the tracer attached
    text: str = ""


class Tracer:
    """With `children`, it also traces those that are forked later, each with counts of its own."""

    def __init__(
        self, pid, calls=LASTING, *, halt=None, skip=None, fail=None, children=False, path=None
    ):
        needs.tools("strace")
        self._pid = pid
        self._log = tempfile.NamedTemporaryFile("r", prefix="spoold-strace-")  # noqa: SIM115
        command = [
            "strace",
            "--quiet=attach,path-resolution",
            "-y",
            "-o",
            self._log.name,
            f"--trace={calls}",
            "-p",
            str(pid),
        ]
        if halt:
            command += [f"--inject={halt.call}:signal=STOP:when={halt.number}"]
        if skip:
            command += [f"--inject={skip.call}:retval=0:when={skip.number}+"]
        if fail:
            command += [f"--inject={fail}:error=EIO"]
        if children:
            command += ["--follow-forks", "--detach-on=execve"]
        if path:
            command += [f"--trace-path={path}"]
        self._command = command
        self._strace = None

    def __enter__(self):
        self._strace = subprocess.Popen(self._command, stdin=subprocess.DEVNULL)
        until(self._is_attached)
        return self

    def __exit__(self, *_):
        self.detach()
        self._log.close()

    def detach(self):
        """A halted process stays so, until it gets CONT or KILL."""
        self._strace.terminate()
        self._strace.wait(PATIENCE)

    def halted(self):
        """The process that has made the chosen step, and does nothing more."""
        return next((pid for pid, text in self._lines() if "stopped by SIGSTOP" in text), None)

    def has_halted_again(self):
        """Whether it was halted since the last such question, for a `halt` with number "1+"."""
        return "--- SIGSTOP" in self._log.read()

    def steps(self):
        """Of a row of writes to one file only the first and the last: a torn and a whole commit."""
        counts, steps = Counter(), []
        for pid, text in self._lines():
            if call := re.match(r"(\w+)\(", text):
                counts[pid, call[1]] += 1
                steps.append(Step(call[1], counts[pid, call[1]], text[:160]))
        kept = {}
        for _, group in groupby(steps, lambda s: s.call == "pwrite64" or s):
            first, *rest = group
            for step in [first, *rest[-1:]]:
                kept.setdefault(step[:2], step)
        return list(kept.values())

    def _lines(self):
        for line in Path(self._log.name).read_text(errors="replace").splitlines():
            pid, text = re.match(r"(\d*)\s*(.*)", line).groups()
            yield int(pid or self._pid), text

    def _is_attached(self):
        """Once it sleeps, strace has not only seized the process but set it going again."""
        assert self._strace.poll() is None, "strace could not attach"
        status = Path(f"/proc/{self._pid}/status").read_text()
        seized = f"TracerPid:\t{self._strace.pid}\n" in status
        return seized and processes.stat(self._strace.pid)[0] == "S"


def resume(pid):
    os.kill(pid, signal.SIGCONT)
