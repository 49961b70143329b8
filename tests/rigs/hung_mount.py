"""A mount that can be made to hang, as one does whose NFS server has died.

It is a FUSE mirror of a local directory, and it hangs while its server, bindfs, is stopped.
"""

import ctypes
import os
import signal
import subprocess
import tempfile
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.rigs import needs, processes
from tests.rigs.waiting import until

_CLONE_NEWNS = 0x20000
_NO_CACHES = "attr_timeout=0,entry_timeout=0,negative_timeout=0"
# A test that touches the hung mount itself is beyond pytest's timeout, which this is just after.
_LAST_RESORT_SECONDS = 200

_libc = ctypes.CDLL(None, use_errno=True)


class HungMount:
    """`path` is the mount, which answers until `hang`.

    `behind` is the directory that it mirrors. That never hangs, so a test looks there.
    """

    def __init__(self, path, behind, server):
        self.path, self.behind, self.server = path, behind, server

    def hang(self):
        self.server.send_signal(signal.SIGSTOP)
        until(lambda: processes.stat(self.server.pid)[0] == "T")

    def thaw(self):
        self.server.send_signal(signal.SIGCONT)


@contextmanager
def mounted():
    """A `HungMount` in a directory of its own, seen only by this thread and what it starts."""
    needs.root()
    needs.tools("bindfs", "setpriv")
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("needs /dev/fuse")
    with ExitStack() as stack:
        # A daemon that outlives the mount may make its spool again while this is being removed.
        temporary = tempfile.TemporaryDirectory(prefix="spoold-mount-", ignore_cleanup_errors=True)
        home = Path(stack.enter_context(temporary)).resolve()
        home.chmod(0o755)
        path, behind = home / "mount", home / "behind"
        path.mkdir()
        behind.mkdir()
        stack.enter_context(_private_mounts())

        bindfs = ["bindfs", "-f", "-o", _NO_CACHES, behind, path]
        server = stack.enter_context(subprocess.Popen(["setpriv", "--pdeathsig=KILL", *bindfs]))
        stack.callback(server.kill)  # which fails every call that waits for it
        until(lambda: path.is_mount() or server.poll() is not None)
        if server.poll() is not None:
            pytest.skip("needs the right to mount FUSE")

        last_resort = threading.Timer(_LAST_RESORT_SECONDS, server.kill)
        last_resort.start()
        stack.callback(last_resort.join)
        stack.callback(last_resort.cancel)
        yield HungMount(path, behind, server)


@contextmanager
def _private_mounts():
    """Put this thread in a mount namespace of its own, so that no other test meets its mounts."""
    directory = os.getcwd()
    with open("/proc/thread-self/ns/mnt") as usual:
        if _libc.unshare(_CLONE_NEWNS):
            pytest.skip(f"needs a mount namespace: {os.strerror(ctypes.get_errno())}")
        try:
            subprocess.run(["mount", "--make-rprivate", "/"], check=True)
            yield
        finally:
            _libc.unshare(_CLONE_NEWNS)  # parts from threads started since, as setns demands
            assert _libc.setns(usual.fileno(), _CLONE_NEWNS) == 0, os.strerror(ctypes.get_errno())
            os.chdir(directory)
