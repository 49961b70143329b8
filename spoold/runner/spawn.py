"""Starting a launch's main process: in a session of its own, as its user, in its directory."""

import errno
import json
import os
import signal
import sys
from typing import NoReturn

from spoold.model.launch import Launch
from spoold.process.kernel import IGNORED_BY_PYTHON

# How to start this package in a fresh interpreter that heeds neither site nor environment.
INTERPRETER = [sys.executable, "-I", "-S", "-Xutf8", f"{os.path.dirname(__file__)}/__main__.py"]

_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_ARRIVED = b"."


class CannotStart(Exception):
    """The launch is at fault. A shortage on the host, which will pass, is an OSError."""


def spawn(launch: Launch, streams: tuple[int, int, int]) -> int:
    if launch.credentials or launch.nice or launch.memory or launch.cpu:
        return _fork(launch, streams)
    # posix_spawn takes a tenth of the time of a fork, but the child inherits these from us.
    umask = os.umask(launch.umask)
    try:
        _enter(launch.directories)
        return os.posix_spawn(
            _locate(launch),
            launch.argv,
            launch.env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(streams)],
            setsid=True,
            setsigdef=IGNORED_BY_PYTHON,
            setsigmask=(),
        )
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise
        raise CannotStart(f"{launch.argv[0]}: {error.strerror}") from None
    finally:
        os.umask(umask)
        os.chdir("/")


def _fork(launch: Launch, streams: tuple[int, int, int]) -> int:
    """The child reports that it reached `_become`, then any failure; its exec ends the report."""
    reader, report = os.pipe()
    with open(reader, "rb") as reports:
        try:
            if not (pid := os.fork()):
                _in_child(launch, streams, report)
        finally:
            os.close(report)
        heard = reports.read()
    if heard == _ARRIVED:
        return pid
    os.waitpid(pid, 0)
    problem = heard.removeprefix(_ARRIVED).decode(errors="surrogateescape")
    raise CannotStart(problem or "systemd-run made no scope for its limits; its stderr says why")


def _in_child(launch: Launch, streams: tuple[int, int, int], report: int) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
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


def _enter_scope(launch: Launch, report: int) -> NoReturn:
    """systemd-run has our rights, so it sees nothing of the launch: that waits in a memory file."""
    waiting = os.memfd_create("launch", 0)
    os.pwrite(waiting, json.dumps(launch).encode(), 0)
    os.set_inheritable(report, True)
    properties = ["Before=spoold.service", "TasksMax=infinity"]  # a shutdown drains us first
    if launch.memory:
        properties += [f"MemoryMax={launch.memory}", "MemorySwapMax=0"]
    if launch.cpu:
        properties += [f"CPUQuota={round(launch.cpu * 100)}%"]
    command = ["systemd-run", "--user" if os.geteuid() else "--system", "--scope", "--quiet"]
    command += ["--collect", f"--description=spoold task {launch.env['SPOOLD_TASK_ID']}"]
    command += [f"--property={setting}" for setting in properties]
    os.execvp(command[0], [*command, "--", *INTERPRETER, "scoped", str(waiting), str(report)])


def resume_in_scope(waiting: int, report: int) -> NoReturn:
    with open(waiting, "rb") as file:
        launch = Launch(*json.load(file))
    os.set_inheritable(report, False)
    _become(launch, report)


def _become(launch: Launch, report: int) -> NoReturn:
    os.write(report, _ARRIVED)
    doing = "cannot become its user"
    try:
        if launch.credentials:
            _drop_privileges(*launch.credentials)
        doing = f"cannot take nice {launch.nice}"
        if launch.nice:
            os.setpriority(os.PRIO_PROCESS, 0, launch.nice)
        doing = launch.argv[0]
        os.umask(launch.umask)
        _enter(launch.directories)
        for number in IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execve(_locate(launch), launch.argv, launch.env)
    except OSError as error:
        os.write(report, os.fsencode(f"{doing}: {error.strerror}"))
    except CannotStart as error:
        os.write(report, os.fsencode(str(error)))
    finally:
        os._exit(127)


def _drop_privileges(uid: int, gid: int, groups: list[int]) -> None:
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


def _locate(launch: Launch) -> str:
    """Search the launch's PATH, where posix_spawnp would search ours."""
    program = launch.argv[0]
    if "/" in program:
        return program
    for directory in launch.env.get("PATH", os.defpath).split(":"):
        path = f"{directory or '.'}/{program}"
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    raise CannotStart(f"{program}: not found on its PATH")
