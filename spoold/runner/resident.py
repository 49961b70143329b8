"""The daemon's runner: it holds a lock file, stores the output, and outlives the daemon."""

import os
import re
import signal
import socket
import time
from contextlib import suppress
from typing import Any

from spoold.model.launch import Launch, Result
from spoold.output.recorder import Recorder
from spoold.process import tree, work
from spoold.process.supervisor import TreeSupervisor
from spoold.runner import lock_file
from spoold.runner.base import BaseRunner
from spoold.system import procfs

_GRACE_FOR_SERVERS = 1.0  # for one that has only just started to open the script again
_OOM_COUNT_LASTS = 0.1  # it is slow to read, so a burst of short tasks shares one


class Runner(BaseRunner):
    """Runs attempts for one daemon at a time. Without any, it sees its attempt through and exits.

    It holds the lock file, whose record is written before an attempt starts and before its result
    is sent. An attempt that leaves a server running is its last. The fork server calls `serve`.
    """

    _launch: Launch  # these two are of the current attempt, or else the last
    _recorder: Recorder

    def __init__(self, lock_fd: int, listener: socket.socket, directory: str) -> None:
        super().__init__(directory)
        self._lock_fd = lock_fd
        self._listener = listener
        self._record: dict[str, Any] = {"token": "", "runner": tree.find(os.getpid())}
        self._outputs: list[int] = []  # held to the end, so that a task's exit wakes us only once
        self._has_servers = False  # the last attempt has left processes that go on
        self._moves_saved_later = False  # and what it saved is moved only after their grace
        self._oom_kills = 0  # the host's count when the attempt began, or just before
        self._recount_at = 0.0

    def serve(self) -> None:
        self._update_record()
        self._loop.on_signal(signal.SIGTERM, self._terminated)
        self._loop.watch(self._listener.fileno(), self._accept)
        self._take_orders()
        self._update_record(final=True)
        with suppress(OSError):  # while a daemon listens, its commit is what makes a result durable
            os.fdatasync(self._lock_fd)
        if not self._has_servers:
            self._work.remove()
        os.close(self._lock_fd)  # first, so that a daemon that sees us hang up finds the lock free
        self._loop.unwatch(self._listener.fileno())
        self._listener.close()
        if self._owner:
            self._owner.close()
        if self._has_servers:
            self._wait_for_servers()

    def _wait_for_servers(self) -> None:
        """Go on reading the output of what a task has left, which would else die of SIGPIPE."""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        grace = self._loop.after(_GRACE_FOR_SERVERS)
        while not grace():
            self._loop.turn()
        if self._moves_saved_later:
            self._work.keep(self._saved_path)
        while self._recorder.is_open:
            self._loop.turn()
        if self._work.has_savings(look_at_servers=True):
            self._work.keep(self._saved_path)
        self._work.clear()
        self._work.remove()

    def _accept(self) -> None:
        # One daemon at a time: all that the last one sent is read before the next connects.
        self._loop.unwatch(self._listener.fileno())
        connection, _ = self._listener.accept()
        self._connect(connection)

    def _orphaned(self) -> None:
        super()._orphaned()
        if self._attempt:
            self._loop.watch(self._listener.fileno(), self._accept)

    def _terminated(self) -> None:
        self._leaving = True
        if self._attempt:
            self._attempt.end("stop")

    def _start(self, attempt: TreeSupervisor, payload: bytes) -> None:
        self._launch = launch = attempt.launch
        self._recorder = Recorder(self._loop, launch)
        if time.monotonic() > self._recount_at:
            self._count_oom_kills()
        origin = tree.Origin(procfs.boot_id(), procfs.ticks())
        self._record = {
            "token": launch.token,
            "runner": self._record["runner"],
            "origin": origin,
            "file": launch.file,
            "output": launch.output,
            "is_confined": bool(launch.systemd),
            "kill_after": launch.kill_after,
            "due": launch.timeout and time.monotonic() + launch.timeout,
        }
        lock_file.write(self._lock_fd, self._record)  # nothing starts unless it is on record
        self._outputs.extend(map(self._recorder.pipe, (1, 2)))
        stdout, stderr = self._outputs
        pid = attempt.start(payload, self._work, (stdout, stderr), new_session=True)
        self._update_record(origin=(origin.boot, origin.earliest, procfs.ticks(), pid))

    def _held(self, jobs: str) -> None:
        self._update_record(held_by=jobs)

    def _update_record(self, **fields: Any) -> None:
        """Add to the record if the disk lets us. The daemon can do without any of it."""
        self._record.update(fields)
        with suppress(OSError):
            lock_file.write(self._lock_fd, self._record)

    def _report(self, result: Result, left_processes: bool) -> None:
        while self._outputs:
            os.close(self._outputs.pop())
        result = self._recorder.finish(result)
        if self._ran_out_of_memory(result):
            result = result._replace(out_of_memory=True)
        if result.duration and (left_processes or self._recorder.is_open):
            self._has_servers = self._leaving = True
        if result.duration and self._work.has_savings(look_at_servers=self._has_servers):
            self._moves_saved_later = self._has_servers
            place = self._saved_path if self._has_servers else self._work.keep(self._saved_path)
            result = work.noted(result, place)
        fields = result._asdict()
        self._update_record(result=fields)
        self._send(fields)
        if not self._has_servers:  # while the daemon commits
            self._recorder.close()
            self._work.clear()

    @property
    def _saved_path(self) -> str:
        return f"{self._launch.output}/{work.SAVED}"

    def _ran_out_of_memory(self, result: Result) -> bool:
        if result.ending != "exit" or result.exit_code == 0:
            return False
        killed = result.signal == signal.SIGKILL or result.exit_code == 128 + signal.SIGKILL
        if not (killed or self._launch.memory or self._launch.systemd):
            return False
        before = self._oom_kills
        self._count_oom_kills()
        return self._oom_kills > before

    def _count_oom_kills(self) -> None:
        """Read how many processes the host has killed for memory, since a task's cgroup is gone."""
        self._recount_at = time.monotonic() + _OOM_COUNT_LASTS
        with suppress(OSError):
            if found := re.search(rb"\noom_kill (\d+)", procfs.read("vmstat")):
                self._oom_kills = int(found[1])
