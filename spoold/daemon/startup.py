"""What must be in place before the daemon can serve: directories, lock, state and socket."""

import errno
import os
import resource
import signal
import socket
from contextlib import suppress

from filelock import FileLock, Timeout

from spoold.config import accounts, trust
from spoold.config.paths import Paths
from spoold.daemon.api import server
from spoold.daemon.systemd import Systemd
from spoold.errors import BadConfig, NotAllowed, Refusal
from spoold.reporting import journal
from spoold.reporting.health import Health
from spoold.store import library, migrations
from spoold.store.database import Database, Unavailable, release_reserve
from spoold.system import kernel
from spoold.system.loop import Loop

_DISK_TROUBLE = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)
_ENOUGH_FILES = 65536


def settle_process() -> int:
    """Set our umask, signals and limits. Return the inherited limit of open files, for tasks."""
    os.umask(0o077)
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # sent when a writer breaks a lease
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _ENOUGH_FILES)), hard))
    return soft


def close_sockets() -> None:
    """Show runners and commands that the daemon has gone, just before it exits.

    An exit closes nothing while the kernel keeps one thread waiting for a FUSE server.
    """
    with open(os.devnull, "wb") as null:
        for fd in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):
                if fd > 2 and os.readlink(f"/proc/self/fd/{fd}").startswith("socket:"):
                    os.dup2(null.fileno(), fd)  # its object still closes this number


def require_host() -> None:
    """Raise a Refusal that names all that the host lacks, or drops would be taken and then fail."""
    if missing := [*kernel.missing_features(), *library.missing_features()]:
        raise BadConfig(
            f"spoold cannot run tasks here. It needs {'; and '.join(missing)}. "
            "Bring the host up to date, or use another Python."
        )


def inspect(paths: Paths) -> None:
    """Raise what `establish` would about the directories, and change nothing."""
    for path in [*paths.modes, os.path.dirname(paths.socket)]:
        trust.require_own(path)
        if os.path.lexists(path) and not os.path.isdir(path):
            raise BadConfig(f"{path} is not a directory.")
        if os.geteuid() and not os.access(trust.nearest_existing(path), os.W_OK | os.X_OK):
            user = accounts.user_name(os.geteuid())
            raise NotAllowed(f"{user} may not write {path}. Use sudo, --user or --root DIR.")


def establish(
    paths: Paths, loop: Loop, systemd: Systemd
) -> tuple[FileLock, Database, socket.socket]:
    """Make the directories, take the lock, open the state and listen.

    It waits out a full disk, since exiting would only have systemd start us again and again.
    """
    require_host()
    inspect(paths)
    lock = FileLock(paths.daemon_lock, mode=0o600, fallback_to_soft=False)
    health = Health()
    db = None
    has_waited = False
    while True:
        try:
            _make_directories(paths)
            if not lock.is_locked:
                _take_lock(lock, paths)
            db = db or migrations.open_to_write(paths)
            db.remember_files()
            listener = server.listen(paths.socket)
        except (OSError, Unavailable, BadConfig) as error:
            number = getattr(error.__cause__ or error, "errno", 0)
            if not isinstance(error, Unavailable) and number not in _DISK_TROUBLE:
                raise
            if not has_waited:
                release_reserve(paths.database)  # `prune` needs a daemon
                has_waited = True
            problem = f"{paths.state}: {error.strerror}." if isinstance(error, OSError) else error
            health.report("starting", f"{problem} spoold starts once it can write there.")
            journal.flush()
            systemd.status(f"waiting: {problem}")
            systemd.ready()  # or `systemctl start`, and the boot, would wait with us
            loop.turn(1)
        else:
            health.clear("starting")
            return lock, db, listener


def _make_directories(paths: Paths) -> None:
    trust.make_directory(os.path.dirname(paths.socket), 0o755)
    for path, mode in paths.modes.items():
        trust.make_directory(path, mode)
    inspect(paths)  # again, for any step of the way that was missing
    for path, mode in paths.modes.items():
        if os.stat(path).st_mode & 0o777 != mode:
            os.chmod(path, mode)
    os.close(os.open(paths.runner_log, os.O_WRONLY | os.O_CREAT, 0o600))


def _take_lock(lock: FileLock, paths: Paths) -> None:
    try:
        lock.acquire(timeout=0.5)  # one that was just killed needs a moment to be gone
    except Timeout:
        raise Refusal(
            f"another spoold (process {_holder(paths)}) already serves {paths.state}. "
            "Stop it, or give this one a --root of its own."
        ) from None
    with suppress(OSError), open(paths.daemon_pid, "w", encoding="ascii") as file:
        print(os.getpid(), file=file)


def _holder(paths: Paths) -> str:
    """Return the process id of the daemon that has the lock."""
    with suppress(OSError, ValueError), open(paths.daemon_pid, encoding="ascii") as file:
        return str(int(file.read()))
    return "unknown"
