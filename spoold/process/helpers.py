"""Running the programs that the daemon needs for itself, such as sbatch, without waiting for them.

A new process closes the descriptors that it inherits, and closing a file on a mount that hangs
never returns. The daemon has such a file if a mount dies while it takes a drop. So helpers are
started by a thread that has a table of descriptors of its own, in which no such file ever is.
"""

import gc
import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import IO, NamedTuple

from spoold.model.launch import Credentials
from spoold.system import kernel
from spoold.system.loop import Flag, Loop, Steps, T

_CLONE_FILES = 0x400

_starter = ThreadPoolExecutor(max_workers=1)


class Completed(NamedTuple):
    status: int | None  # negative for a signal; None if it ran out of time, and was killed
    stdout: bytes
    stderr: bytes


def prepare() -> None:
    """Give the thread its own table. Call this once the loop is made, and before a spool is open.

    The loop comes first, since a signal that this thread catches is written to the loop's pipe.
    """
    _starter.submit(kernel.libc.unshare, _CLONE_FILES).result()


def apart(start: Callable[[], T]) -> T:
    """Call a function that starts a process. It can use no descriptor but those that it opens."""
    gc.disable()  # or a file that is garbage could be closed in the wrong table
    try:
        return _starter.submit(start).result()
    finally:
        gc.enable()


def run(
    loop: Loop,
    argv: list[str],
    patience: float,
    env: dict[str, str],
    stdin: bytes = b"",
    credentials: Credentials | None = None,
) -> Steps[Completed]:
    """Run a program for at most `patience` seconds. Raise OSError if it cannot be started."""
    with ExitStack() as stack:
        # Files and not pipes: it needs no attention from us, and may outlive us.
        files = [stack.enter_context(open(kernel.memfd_create("helper"), "rb")) for _ in range(3)]
        os.pwrite(files[0].fileno(), stdin, 0)
        process = apart(lambda: _start(argv, env, files, credentials))
        pidfd = kernel.pidfd_open(process.pid)
        stack.callback(os.close, pidfd)
        loop.watch(pidfd, (is_over := Flag()).set)
        stack.callback(loop.unwatch, pidfd)
        stack.callback(loop.call_later(patience, is_over.set).cancel)
        yield is_over
        if process.poll() is None:  # subprocess reaps it when it next starts one
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
        return Completed(process.returncode, files[1].read(), files[2].read())


def _start(
    argv: list[str],
    env: dict[str, str],
    files: Sequence[IO[bytes]],
    credentials: Credentials | None,
) -> "subprocess.Popen[bytes]":
    uid, gid, groups = credentials or (None, None, None)
    with ExitStack() as stack:
        # /proc/self shows the table of the main thread.
        paths = [f"/proc/self/fd/{file.fileno()}" for file in files]
        stdin, stdout, stderr = (stack.enter_context(open(path, "r+b")) for path in paths)
        return subprocess.Popen(
            argv,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd="/",
            env=env,
            user=uid,
            group=gid,
            extra_groups=groups,
            start_new_session=True,  # out of reach of Ctrl-C
        )
