"""A runner: it holds a lock file, runs one attempt at a time, and outlives the daemon.

The daemon sends {"run": Launch} with the payload, and {"end": [ending, after, kill]}.
The runner answers each launch with {"result": Result, "last": whether it takes no more}.
"""

import os
import signal
import socket
import time
from contextlib import suppress

from spoold.channel import Channel, Head
from spoold.loop import Loop
from spoold.model.launch import Launch, Result
from spoold.process import tree
from spoold.runner import lock_file
from spoold.runner.attempt import Attempt
from spoold.runner.spawn import CannotStart
from spoold.runner.work import Work

_LONGEST_PROBLEM = 250  # characters, so that a result always fits its lock file
_GRACE_FOR_DETACHED = 1.0  # for a process that has just detached to open the script again


class Runner:
    def __init__(self, lock_fd: int, listener: socket.socket, work: str) -> None:
        self._loop = Loop()
        self._lock_fd = lock_fd
        self._listener = listener
        self._work = Work(work)
        self._daemon: Channel | None = None
        self._attempt: Attempt | None = None
        self._detached: Attempt | None = None
        self._record = lock_file.Record("")
        self._leaving = False
        self._oom_kills = _OomKills()

    def serve(self) -> None:
        self._loop.on_signal(signal.SIGCHLD, self._child_ended)
        self._loop.on_signal(signal.SIGTERM, self._terminated)
        self._loop.watch(self._listener.fileno(), self._accept)
        while self._attempt or not self._leaving:
            self._loop.turn()
        with suppress(OSError):  # while a daemon listens, its commit is what makes a result durable
            self._note(self._record._replace(final=True))
            os.fdatasync(self._lock_fd)
        if not self._detached:
            self._work.remove()
        os.close(self._lock_fd)  # first, so that a daemon that sees us hang up finds the lock free
        self._loop.unwatch(self._listener.fileno())
        self._listener.close()
        if self._daemon:
            self._daemon.close()
        if self._detached:
            self._drain(self._detached)

    def _drain(self, attempt: Attempt) -> None:
        """Processes that a task left behind would die of SIGPIPE if nobody read their output."""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        while attempt.recorder.is_open:
            self._loop.turn()
        time.sleep(_GRACE_FOR_DETACHED)
        self._work.remove()

    def _accept(self) -> None:
        # One daemon at a time: all that the last one sent is read before the next is heard.
        self._loop.unwatch(self._listener.fileno())
        connection, _ = self._listener.accept()
        self._daemon = Channel(self._loop, connection, self._obey, self._orphaned)

    def _orphaned(self) -> None:
        self._daemon = None
        self._leaving = True
        if self._attempt:
            self._loop.watch(self._listener.fileno(), self._accept)

    def _terminated(self) -> None:
        self._leaving = True
        if self._attempt:
            self._attempt.end("stop")

    def _child_ended(self) -> None:
        if self._attempt:
            self._attempt.look()

    def _obey(self, order: Head, payload: bytes) -> None:
        if "run" in order:
            self._run(Launch(*order["run"]), payload)
        elif "end" in order and self._attempt:
            self._attempt.end(*order["end"])

    def _run(self, launch: Launch, payload: bytes) -> None:
        attempt = self._attempt = Attempt(self._loop, launch, self._work, self._report)
        self._oom_kills.mark()
        origin = tree.Origin(tree.boot_id(), tree.ticks())
        try:
            self._note(lock_file.Record(launch.token, origin))
            pid = attempt.start(payload)
        except CannotStart as error:
            self._report(attempt.recorder.finish(Result("error", str(error)[-_LONGEST_PROBLEM:])))
        except OSError as error:
            self._report(Result("postponed", error.strerror))
        else:
            origin = origin._replace(latest=tree.ticks(), session=pid)
            with suppress(OSError):  # the token alone finds all but a task that cleared it
                self._note(lock_file.Record(launch.token, origin))

    def _note(self, record: lock_file.Record) -> None:
        self._record = record  # first: a final record must not deny an attempt whose write failed
        lock_file.write(self._lock_fd, record)

    def _report(self, result: Result) -> None:
        attempt, self._attempt = self._attempt, None
        assert attempt
        killed = result.signal == signal.SIGKILL or result.exit_code == 128 + signal.SIGKILL
        if killed and result.ending == "exit" and self._oom_kills.rose():
            result = result._replace(out_of_memory=True)
        if result.duration and (attempt.left_processes or attempt.recorder.is_open):
            self._detached, self._leaving = attempt, True
        with suppress(OSError):  # the daemon may still hear of it
            self._note(lock_file.Record(attempt.launch.token, result=result))
        if self._daemon:
            self._daemon.send({"result": result, "last": self._leaving})
        if not self._detached:
            attempt.clean_up()  # while the daemon commits


class _OomKills:
    """The host's count of processes killed for memory. A task's own cgroup is gone with it."""

    def __init__(self) -> None:
        self._count = 0
        self._read_at = -1.0

    def mark(self) -> None:
        if time.monotonic() - self._read_at > 1:  # it takes as long as starting a task
            self.rose()

    def rose(self) -> bool:
        before = self._count
        with suppress(OSError), open("/proc/vmstat", "rb") as file:
            self._count = int(file.read().partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)
        self._read_at = time.monotonic()
        return self._count > before
