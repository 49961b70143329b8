"""The faults. Each has the host written to, strikes, and does what an administrator then would."""

import os
import resource
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

from tests.accounting import audit
from tests.rigs import processes
from tests.rigs.waiting import until


@contextmanager
def _amid_writes(host):
    volley = host.begin_writing()
    volley.until_midway()
    yield
    volley.finish()


def _guard(host):
    """Return the daemon's guard. One that has lost its daemon's state may still be there too."""
    guards = until(lambda: host.daemon.processes("spoold-guard"))
    return max(guards, key=lambda pid: int(processes.stat(pid)[19]))  # its start time


def no_fault(host):
    host.begin_writing().finish()


def guard_killed(host):
    guard = _guard(host)
    with _amid_writes(host):
        os.kill(guard, signal.SIGKILL)


def guard_stopped(host):
    guard = _guard(host)
    with _amid_writes(host):
        os.kill(guard, signal.SIGSTOP)
    with suppress(ProcessLookupError):
        os.kill(guard, signal.SIGCONT)


def guard_short_of_descriptors(host):
    guard = _guard(host)
    limits = resource.prlimit(guard, resource.RLIMIT_NOFILE)
    few = processes.descriptors(guard) + host.chance.randint(0, 3)
    with _amid_writes(host):
        resource.prlimit(guard, resource.RLIMIT_NOFILE, (few, limits[1]))
    with suppress(ProcessLookupError):
        resource.prlimit(guard, resource.RLIMIT_NOFILE, limits)


def daemon_killed(host):
    """The writes go on until the next daemon is ready, so they meet the change of guards too."""
    daemon = host.daemon
    starts = daemon.journal().count(" is ready: ")
    with _amid_writes(host):
        daemon.kill()
        daemon.launch()
    while daemon.journal().count(" is ready: ") == starts:
        assert daemon.process.poll() is None, daemon.journal()
        host.begin_writing().finish()


def queue_renamed(host):
    """The tasks of a queue that has left the config stay queued, until somebody cancels them."""
    old = host.script_queue, host.upload_queue
    with _amid_writes(host):
        host.script_queue, host.upload_queue = f"scripts{host.round}", f"uploads{host.round}"
        host.daemon.reload(host.config())
    left = [task for task in host.daemon.tasks("--state", "queued") if task["queue"] in old]
    names = {f'"{task["queue"]}"' for task in left}
    until(lambda: all(name in str(host.alerts()) for name in names))
    if left:
        host.daemon.run("cancel", *(task["id"] for task in left))


def spool_moved(host):
    """Nothing is written meanwhile: a directory that the config does not name is no spool."""
    host.begin_writing().finish()
    old = host.scripts, host.uploads
    new = host.scripts, host.uploads = [host.places / f"{path.name}{host.round}" for path in old]
    if host.chance.random() < 0.5:
        for source, target in zip(old, new, strict=True):
            source.rename(target)
    else:  # only the config changes, so what is still to be taken would be left behind
        host.until_taken()
        _until_scripts_are_accounted_for(host)
    host.daemon.reload(host.config())
    host.begin_writing().finish()


def state_removed(host):
    host.begin_writing().finish()
    _until_only_uploads_depend_on_the_state(host)
    while host.daemon.state.exists():  # the daemon may add a file in the meantime
        shutil.rmtree(host.daemon.state, ignore_errors=True)
    host.begin_writing().finish()
    host.daemon.restart(host.chance.choice([signal.SIGUSR2, signal.SIGKILL]))


def state_restored(host):
    """The backup has nothing queued, since the manual says that that would run again."""
    daemon, backup = host.daemon, host.daemon.root / f"backup{host.round}"
    daemon.stop()
    subprocess.run(["cp", "-a", daemon.state, backup], check=True)
    daemon.start()
    host.begin_writing().finish()
    _until_only_uploads_depend_on_the_state(host)
    daemon.kill()
    daemon.state.rename(daemon.root / f"replaced{host.round}")
    backup.rename(daemon.state)
    daemon.start()
    host.begin_writing().finish()


def _until_scripts_are_accounted_for(host):
    host.until_ended(host.script_queue)
    audit.wait_for(lambda: audit.unaccounted(host, uploads=False))


def _until_only_uploads_depend_on_the_state(host):
    """An accepted script, or an alert that is owed, is in the state alone, and would go with it."""
    host.until_taken()
    _until_scripts_are_accounted_for(host)
    audit.wait_for(lambda: audit.vanished_uploads(host))


FAULTS = [
    no_fault,
    guard_killed,
    guard_stopped,
    guard_short_of_descriptors,
    daemon_killed,
    queue_renamed,
    spool_moved,
    state_removed,
    state_restored,
]
