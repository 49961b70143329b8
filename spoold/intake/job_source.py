"""What a job's command stands for: a shell command, or a batch that is read anew for each run.

A batch is read by a process of its own, with the rights of the queue's user. A link in that user's
directory then leads to nothing that they could not read, and a slow disk holds up no task.
"""

import os
import subprocess
import sys
import tempfile
from functools import cache, partial

from spoold import text
from spoold.config import mounts
from spoold.config.file import Queue
from spoold.errors import Refusal
from spoold.io_thread import IoThread
from spoold.loop import Loop, Steps
from spoold.model import names
from spoold.model.task import Proposal

_PATIENCE = 30.0
_POLL = 0.02
_LONGEST_NOTE = 1000
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_READER = "import sys; sys.path.append(sys.argv[1]); import spoold.cli.job_reader as r; r.main()"


def is_batch(command: str) -> bool:
    """Tell whether a command is the path of a directory or of a `.tasks` file."""
    if not command.startswith("/"):
        return False
    if names.is_batch(command):
        return len(command.split()) == 1 or os.path.isfile(command)
    return os.path.isdir(command)


def fill_in(loop: Loop, proposal: Proposal, command: str, queue: Queue) -> Steps[Proposal]:
    """Return the proposal with the work that the command stands for."""
    task, spec = proposal[:2]
    if not (yield from _is_batch_off_the_loop(loop, command)):
        return proposal._replace(spec=spec._replace(argv=[*queue.command_shell, "-c", command]))
    path = os.path.normpath(command)
    source, note = yield from _read(loop, path, queue.uid)
    spec = spec._replace(file=os.path.basename(path), path=path)
    return Proposal(task._replace(kind="batch", note=note or None), spec, source)


def _is_batch_off_the_loop(loop: Loop, command: str) -> Steps[bool]:
    if not (command.startswith("/") and mounts.may_hang(command)):
        return is_batch(command)
    try:
        return (yield from _thread_for(loop, command).do(partial(is_batch, command), _PATIENCE))
    except TimeoutError:
        raise _too_slow(command) from None


@cache
def _thread_for(loop: Loop, command: str) -> IoThread:
    """Return one thread for all runs of a command, so that a dead mount collects no more."""
    return IoThread(loop)


def _too_slow(path: str) -> Refusal:
    return Refusal(f"{path} could not be read within {text.duration(_PATIENCE)}. Check its mount.")


def _read(loop: Loop, path: str, uid: int) -> Steps[tuple[bytes, str]]:
    """Return a batch's source, and what its reader remarked."""
    with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as remarks:
        reader = subprocess.Popen(
            [sys.executable, "-I", "-Xutf8", "-c", _READER, _PACKAGE_PARENT, path, str(uid)],
            stdin=subprocess.DEVNULL,
            stdout=source,
            stderr=remarks,
            env={},
            start_new_session=True,  # out of reach of Ctrl-C
        )
        try:
            for _ in range(round(_PATIENCE / _POLL)):
                yield loop.after(_POLL)
                if reader.poll() is not None:
                    break
            else:
                raise _too_slow(path)
        finally:
            reader.kill()
        source.seek(0)
        remarks.seek(0)
        lines = [line.removeprefix("spoold: ") for line in os.fsdecode(remarks.read()).splitlines()]
        if reader.returncode:
            raise Refusal(lines[-1] if lines else f"the process that read {path} was killed.")
        return source.read(), "; ".join(lines)[:_LONGEST_NOTE]
