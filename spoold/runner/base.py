"""What the runners of the daemon and of `spoold run` share: their protocol, and their loop.

The owner sends {"run": FIELDS} with the payload, where FIELDS are those of the Launch that differ
from the last one's, and {"end": [cause, after, kill]}. The runner answers each launch with
{"result": FIELDS, "last": whether it takes no more}.
"""

import os
import signal
import socket
from typing import Any

from spoold.model.launch import Launch, Result
from spoold.process.service_supervisor import ServiceSupervisor
from spoold.process.spawn import CannotStart
from spoold.process.supervisor import TreeSupervisor
from spoold.process.work import Work
from spoold.system import kernel
from spoold.system.channel import Channel, Head
from spoold.system.loop import Loop

_LONGEST_PROBLEM = 500  # characters


class BaseRunner:
    """Runs one attempt at a time for its owner, in a process that is a subreaper.

    It holds the connection to the owner and the current attempt. If the owner hangs up, it sees
    the attempt through and takes no other. A subclass says how an attempt starts and is reported.
    """

    def __init__(self, directory: str) -> None:
        self._loop = Loop()
        self._work = Work(directory)
        self._owner: Channel | None = None
        self._fields: dict[str, Any] = dict(Launch._field_defaults)
        self._attempt: TreeSupervisor | None = None
        self._leaving = False
        self._child_signals = kernel.signalfd(signal.SIGCHLD)  # half the cost of a handler

    def _start(self, attempt: TreeSupervisor, payload: bytes) -> None:
        """Start the attempt. Raise what `TreeSupervisor.start` does."""
        raise NotImplementedError

    def _report(self, result: Result, left_processes: bool) -> None:
        """Send the result of the attempt, and clear up after it."""
        raise NotImplementedError

    def _held(self, jobs: str) -> None:
        """Take note of the background jobs that keep the attempt going."""

    def _connect(self, connection: socket.socket) -> None:
        self._owner = Channel(self._loop, connection, self._obey, self._orphaned)

    def _take_orders(self) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._loop.watch(self._child_signals, self._child_ended)
        while self._attempt or not self._leaving:
            self._loop.turn()

    def _send(self, result: dict[str, Any]) -> None:
        if self._owner:
            self._owner.send({"result": result, "last": self._leaving})

    def _orphaned(self) -> None:
        self._owner = None
        self._leaving = True

    def _child_ended(self) -> None:
        try:
            os.read(self._child_signals, 1024)
        except BlockingIOError:
            return
        if self._attempt:
            self._attempt.look()

    def _obey(self, order: Head, payload: bytes) -> None:
        if "run" in order:
            self._fields.update(order["run"])
            self._run(Launch._make(map(self._fields.get, Launch._fields)), payload)
        elif "end" in order and self._attempt:
            self._attempt.end(*order["end"])

    def _run(self, launch: Launch, payload: bytes) -> None:
        supervisor = ServiceSupervisor if launch.systemd else TreeSupervisor
        self._attempt = supervisor(self._loop, launch, self._ended, self._held)
        try:
            self._start(self._attempt, payload)
        except CannotStart as error:
            self._ended(Result("error", str(error)[-_LONGEST_PROBLEM:]))
        except OSError as error:
            self._ended(Result("postponed", error.strerror))

    def _ended(self, result: Result) -> None:
        attempt, self._attempt = self._attempt, None
        assert attempt
        self._report(result, attempt.left_processes)
