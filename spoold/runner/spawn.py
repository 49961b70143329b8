"""Starting a job's main process: in a session of its own, as its user, in its directory."""

import errno
import json
import os
import signal
import sys
from typing import NoReturn

from spoold.runner.job import Job
from spoold.runner.kernel import IGNORED_BY_PYTHON

# How to start this package in a fresh interpreter that heeds neither site nor environment.
INTERPRETER = [sys.executable, "-I", "-S", "-Xutf8", f"{os.path.dirname(__file__)}/__main__.py"]

_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_ARRIVED = b"."


class CannotStart(Exception):
    """The job is at fault. A shortage on the host, which will pass, is an OSError."""


def spawn(job: Job, streams: tuple[int, int, int]) -> int:
    if job.credentials or job.nice or job.memory or job.cpu:
        return _fork(job, streams)
    # posix_spawn takes a tenth of the time of a fork, but the child inherits these from us.
    umask = os.umask(job.umask)
    try:
        _enter(job.directories)
        return os.posix_spawn(
            _locate(job),
            job.argv,
            job.env,
            file_actions=[(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(streams)],
            setsid=True,
            setsigdef=IGNORED_BY_PYTHON,
        )
    except OSError as error:
        if error.errno in _SHORTAGES:
            raise
        raise CannotStart(f"{job.argv[0]}: {error.strerror}") from None
    finally:
        os.umask(umask)
        os.chdir("/")


def _fork(job: Job, streams: tuple[int, int, int]) -> int:
    """The child reports that it reached `_become`, then any failure; its exec ends the report."""
    reader, report = os.pipe()
    with open(reader, "rb") as reports:
        try:
            if not (pid := os.fork()):
                _in_child(job, streams, report)
        finally:
            os.close(report)
        heard = reports.read()
    if heard == _ARRIVED:
        return pid
    os.waitpid(pid, 0)
    problem = heard.removeprefix(_ARRIVED).decode(errors="surrogateescape")
    raise CannotStart(problem or "systemd-run made no scope for its limits; its stderr says why")


def _in_child(job: Job, streams: tuple[int, int, int], report: int) -> NoReturn:
    try:
        signal.set_wakeup_fd(-1)
        os.setsid()
        for number, fd in enumerate(streams):
            os.dup2(fd, number)
        if job.memory or job.cpu:
            _enter_scope(job, report)
        _become(job, report)
    except OSError as error:
        os.write(report, os.fsencode(str(error)))
    finally:
        os._exit(127)


def _enter_scope(job: Job, report: int) -> NoReturn:
    """systemd-run has our rights, so it sees nothing of the job: that waits in a memory file."""
    waiting = os.memfd_create("job", 0)
    os.pwrite(waiting, json.dumps(job).encode(), 0)
    os.set_inheritable(report, True)
    properties = ["Before=spoold.service", "TasksMax=infinity"]  # a shutdown drains us first
    if job.memory:
        properties += [f"MemoryMax={job.memory}", "MemorySwapMax=0"]
    if job.cpu:
        properties += [f"CPUQuota={round(job.cpu * 100)}%"]
    command = ["systemd-run", "--user" if os.geteuid() else "--system", "--scope", "--quiet"]
    command += ["--collect", f"--description=spoold task {job.env['SPOOLD_TASK_ID']}"]
    command += [f"--property={setting}" for setting in properties]
    os.execvp(command[0], [*command, "--", *INTERPRETER, "scoped", str(waiting), str(report)])


def resume_in_scope(waiting: int, report: int) -> NoReturn:
    with open(waiting, "rb") as file:
        job = Job(*json.load(file))
    os.set_inheritable(report, False)
    _become(job, report)


def _become(job: Job, report: int) -> NoReturn:
    os.write(report, _ARRIVED)
    doing = "cannot become its user"
    try:
        if job.credentials:
            _drop_privileges(*job.credentials)
        doing = f"cannot take nice {job.nice}"
        if job.nice:
            os.setpriority(os.PRIO_PROCESS, 0, job.nice)
        doing = job.argv[0]
        os.umask(job.umask)
        _enter(job.directories)
        for number in IGNORED_BY_PYTHON:
            signal.signal(number, signal.SIG_DFL)
        os.execve(_locate(job), job.argv, job.env)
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


def _locate(job: Job) -> str:
    """Search the job's PATH, where posix_spawnp would search ours."""
    program = job.argv[0]
    if "/" in program:
        return program
    for directory in job.env.get("PATH", os.defpath).split(":"):
        path = f"{directory or '.'}/{program}"
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    raise CannotStart(f"{program}: not found on its PATH")
