"""Submitting a task. It is apart from the other requests, which `spoold submit` need not load."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from spoold.errors import NoAnswer, Refusal
from spoold.model import options, values
from spoold.model.task import CronOrigin, Task
from spoold.protocol.documents import timestamp
from spoold.protocol.messages import Request
from spoold.protocol.transport import Transport


class Submit(Request[Task]):
    """Queue a script, a batch or a command. The reply is the task as it was accepted."""

    longest: ClassVar = {"argv": 200_000}

    queue: str | None
    name: str
    file: str | None  # a script's or a batch's base name
    argv: list[str]
    batch: bool
    flags: list[tuple[str, str]]
    cwd: str
    env: dict[str, str]
    umask: int
    path: str | None = None  # where the script or the directory lies
    real_path: str | None = None  # the same, with all links followed
    caller_is_told: bool = False  # the caller waits for the result
    origin: CronOrigin | None = None  # it is a line of a crontab whose MAILTO is not empty
    as_submitter: bool = False  # it must run as the caller, even in a queue that names a user
    key: str | None = None  # an idempotency key
    is_repeat: bool = False  # it was sent before with this key, and got no reply
    source: bytes = b""  # the script, or the batch's
    stdin: bytes = b""


def submit(transport: Transport, request: Submit) -> Task:
    """Submit a task once, even across a crash or a restart of the daemon.

    After NoAnswer the task may exist. After any other Refusal it surely does not.
    """
    request = replace(request, key=os.urandom(12).hex())
    try:
        return transport.ask(request)
    except NoAnswer:
        request.is_repeat = True
    try:
        return transport.insist(request)
    except Refusal as refusal:
        raise NoAnswer(
            f"the daemon went away, and may have accepted {request.name}. "
            f"Look with `spoold list` before you submit it again. Since then: {refusal}"
        ) from None


def submission(queue: str | None, flags: list[tuple[str, str]], env: Mapping[str, str]) -> Submit:
    """Return a submission with this process's directory and umask. It lacks a name and work."""
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise Refusal("the current directory no longer exists. Change to another.") from None
    return Submit(queue, "", None, [], False, flags, cwd, dict(env), _umask())


def checked_flags(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Check task options, and spell out a time of day, since the daemon's zone may differ."""
    options.parse([(name, value) for name, value in pairs])
    return [(name, _in_full(value) if name == "at" else value) for name, value in pairs]


def _in_full(moment: str) -> str:
    return timestamp(values.next_moment(values.moment(moment), time.time())) or moment


def _umask() -> int:
    """Read the umask without setting it, as `os.umask` would for every thread."""
    with open("/proc/self/status", "rb", buffering=0) as status:
        return int(status.read(256).partition(b"\nUmask:")[2].split()[0], 8)
