"""Starting a launch's main process: as its user, in its directory, and within its limits."""

import errno
import json
import os
import signal
import sys
from collections.abc import Iterable
from typing import NoReturn

from spoold.model.launch import Launch
from spoold.process import limits
from spoold.system import kernel

# This starts one of spoold's small programs in a Python that heeds neither site nor environment.
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
INTERPRETER = [sys.executable, "-I", "-S", "-Xutf8", f"{_PACKAGE}/runner/__main__.py"]

_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_ARRIVED = b"."  # a forked child writes this once it is in its scope, if it needs one


class CannotStart(Exception):
    """The launch is at fault. A shortage on the host, which will pass, is an OSError."""


def spawn(launch: Launch, argv: list[str], streams: tuple[int, int, int], new_session: bool) -> int:
    """Start `argv` in place of the launch's own, and return its pid."""
    is_plain = not (launch.credentials or launch.process_options)
    if not is_plain or (launch.limits and not limits.pass_on(launch.limits)):
        return _fork(launch._replace(argv=argv), streams, new_session)
    # posix_spawn takes a tenth of the time of a fork, but the child inherits these from us.
    umask = os.umask(launch.umask)
    try:
        _enter(launch.directories)
        program = _locate(argv[0], launch.env).encode(errors="surrogateescape")
        env = _vector(map("=".join, launch.env.items()))
        return kernel.spawn(program, _vector(argv), env, dict(enumerate(streams)), new_session)
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise
        raise CannotStart(f"{argv[0]}: {error.strerror}") from None
    finally:
        os.umask(umask)
        os.chdir("/")


def _vector(words: Iterable[str]) -> kernel.Vector:
    return kernel.vector([word.encode("utf-8", "surrogateescape") for word in words])


def _fork(launch: Launch, streams: tuple[int, int, int], new_session: bool) -> int:
    """Fork a child, which reports that it reached `_become`, and then any failure to exec."""
    reader, report = os.pipe()
    with open(reader, "rb") as reports:
        try:
            if not (pid := os.fork()):
                _in_child(launch, streams, new_session, report)
        finally:
            os.close(report)
        reported = reports.read()
    if reported == _ARRIVED:
        return pid
    os.waitpid(pid, 0)
    problem = reported.removeprefix(_ARRIVED).decode(errors="surrogateescape")
    raise CannotStart(problem or "systemd-run made no scope for its limits; its stderr says why")


def _in_child(
    launch: Launch, streams: tuple[int, int, int], new_session: bool, report: int
) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        if new_session:
            os.setsid()
        for number, fd in enumerate(streams):
            os.dup2(fd, number)
        if launch.memory or launch.cpu:
            _enter_scope(launch, report)
        _become(launch, report)
    except OSError as error:
        os.write(report, os.fsencode(str(error)))
    finally:
        os._exit(127)


def systemd_run(launch: Launch, properties: list[str]) -> list[str]:
    """Return the start of a command that makes a task's unit, with its `memory` and its `cpu`."""
    ours = ["Before=spoold.service", "TasksMax=infinity"]  # a shutdown drains us first
    if launch.memory:
        ours += [f"MemoryMax={launch.memory}", "MemorySwapMax=0"]
    if launch.cpu:
        ours += [f"CPUQuota={round(launch.cpu * 100)}%"]
    description = f"--description=spoold task {launch.env['SPOOLD_TASK_ID']}"
    settings = [f"--property={setting}" for setting in [*ours, *properties]]
    return ["systemd-run", "--quiet", description, *settings]


def _enter_scope(launch: Launch, report: int) -> NoReturn:
    """Go on through systemd-run. It has our rights, so the launch passes it in a memory file.

    In a scope, unlike a service, the task stays our child, and may leave servers running.
    """
    waiting = kernel.memfd_create("launch")
    os.pwrite(waiting, json.dumps(launch._asdict()).encode(), 0)
    for fd in waiting, report:
        os.set_inheritable(fd, True)
    manager = "--user" if os.geteuid() else "--system"
    # A systemd whose scopes have this property would end the task when one child is killed for
    # memory. An older one refuses the property.
    with os.popen(f"systemctl {manager} show --value --property=OOMPolicy init.scope") as policy:
        properties = ["OOMPolicy=continue"] if policy.read().strip() else []
    command = [*systemd_run(launch, properties), manager, "--scope", "--collect"]
    os.execvp(command[0], [*command, "--", *INTERPRETER, "scoped", str(waiting), str(report)])


def resume_in_scope(waiting: int, report: int) -> NoReturn:
    """Go on from `_enter_scope`, in the interpreter that systemd-run has started."""
    with open(waiting, "rb") as file:
        launch = Launch(**json.load(file))
    os.set_inheritable(report, False)
    _become(launch, report)


def _become(launch: Launch, report: int) -> NoReturn:
    os.write(report, _ARRIVED)
    doing = "cannot take its limits"
    try:
        limits.apply(launch.limits or {})  # first, since only root may raise one
        doing = "cannot become its user"
        if launch.credentials:
            drop_privileges(*launch.credentials)
        if nice := launch.process_options.get("nice"):
            doing = f"cannot take nice {nice}"
            os.setpriority(os.PRIO_PROCESS, 0, nice)
        doing = launch.argv[0]
        os.umask(launch.umask)
        _enter(launch.directories)
        kernel.restore_signals()
        os.execve(_locate(launch.argv[0], launch.env), launch.argv, launch.env)
    except OSError as error:
        os.write(report, os.fsencode(f"{doing}: {error.strerror}"))
    except (CannotStart, ValueError, MemoryError) as error:
        os.write(report, os.fsencode(str(error) or f"{doing}: its limits leave too little memory"))
    finally:
        os._exit(127)


def drop_privileges(uid: int, gid: int, groups: list[int]) -> None:
    """Become this user for good."""
    os.setgroups(groups)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    if (os.getresuid(), os.getresgid(), {*os.getgroups()}) != ((uid,) * 3, (gid,) * 3, {*groups}):
        raise CannotStart(f"privileges were not dropped to user {uid}")


def _enter(directories: list[str]) -> None:
    for directory in directories:
        try:
            return os.chdir(directory)
        except OSError as error:
            problem = f"working directory {directory}: {error.strerror}"
    raise CannotStart(problem)


def _locate(program: str, env: dict[str, str]) -> str:
    """Find a program on the task's PATH, where posix_spawnp would search ours."""
    if "/" in program:
        return program
    for directory in env.get("PATH", os.defpath).split(":"):
        path = f"{directory or '.'}/{program}"
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    hint = ". A line for a shell needs: sh -c 'LINE'" if " " in program else ""
    raise CannotStart(f"{program}: not found on its PATH{hint}")
