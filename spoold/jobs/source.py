"""What a job's command stands for: a shell command, or a batch that is read anew for each run.

A batch is read by a process of its own, with the rights of the job's user. A link in that user's
directory then leads to nothing that they could not read, and a slow disk holds up no task.
"""

import os
import sys
from functools import cache, partial

from spoold.config.file import Queue
from spoold.config.job import Job
from spoold.errors import Refusal
from spoold.model import names
from spoold.model.task import Proposal
from spoold.process import helpers
from spoold.reporting import text
from spoold.system import mounts
from spoold.system.io_thread import IoThread
from spoold.system.loop import Loop, Steps

_PATIENCE = 30.0
_LONGEST_NOTE = 1000
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_READER = "import sys; sys.path.append(sys.argv[1]); import spoold.jobs.batch_reader as r; r.main()"


def is_batch(command: str) -> bool:
    """Tell whether a command is the path of a directory or of a `.tasks` file."""
    if not command.startswith("/"):
        return False
    if names.is_batch(command):
        return len(command.split()) == 1 or os.path.isfile(command)
    return os.path.isdir(command)


def fill_in(loop: Loop, proposal: Proposal, job: Job, queue: Queue) -> Steps[Proposal]:
    """Return the proposal with the work that the job's command stands for."""
    task, spec, command = proposal.task, proposal.spec, job.command
    assert command
    spec = spec._replace(is_confined=bool(job.systemd))
    if job.shell or not (yield from _is_batch_off_the_loop(loop, command)):
        argv = [*(job.shell or queue.command_shell), "-c", command]
        return Proposal(task, spec._replace(argv=argv), stdin=job.stdin.encode())
    if job.stdin:
        raise Refusal(f'{command} is a batch, which reads no input. Remove "stdin" from the job.')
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
    argv = [sys.executable, "-I", "-Xutf8", "-c", _READER, _PACKAGE_PARENT, path, str(uid)]
    status, source, remarks = yield from helpers.run(loop, argv, _PATIENCE, env={})
    if status is None:
        raise _too_slow(path)
    lines = os.fsdecode(remarks).splitlines()
    if status:
        raise Refusal(lines[-1] if lines else f"the process that read {path} was killed.")
    return source, "; ".join(lines)[:_LONGEST_NOTE]
