"""The guard makes no open fail, and takes no reader for a writer."""

import ctypes
import fcntl
import os
import signal
import struct

import pytest

from tests.guard.writers import HELD, bash, guard_of, protection, take_all
from tests.rigs.waiting import PATIENCE, until

pytestmark = [pytest.mark.root, pytest.mark.slow]

SYS_OPENAT2, AT_FDCWD = 437, -100


def test_a_reader_of_a_half_written_drop_does_it_no_harm(daemon):
    daemon.start('settle = "10ms"')
    with open(path := daemon.spool / "job.sh", "w") as file:
        print(daemon.mark("first"), file=file, flush=True)
        how = struct.pack("3Q", os.O_RDONLY, 0, 0)
        os.close(ctypes.CDLL(None).syscall(SYS_OPENAT2, AT_FDCWD, bytes(path), how, len(how)))
        bash(daemon, "cat $S/job.sh > /dev/null")
        print(daemon.mark("second"), file=file)
    daemon.wait()
    assert daemon.trace() == ["first", "second"]


def test_an_open_waits_for_a_write_lease_and_holds_up_no_other(daemon):
    daemon.start(HELD)
    guard = guard_of(daemon)
    with open(daemon.spool / "job.sh", "w") as file:
        print(daemon.mark("leased"), file=file, flush=True)
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGWINCH)  # which does nothing
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        reader = daemon.popen(["cp", file.name, "read"])
        until(lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        bash(daemon, "make one > $S/other.sh; make two > $S/other.sh")
        assert (protection(daemon), reader.poll()) == ("full", None)
    assert reader.wait(PATIENCE) == 0
    assert "leased" in (daemon.scratch / "read").read_text()
    assert guard_of(daemon) == guard
    take_all(daemon)
    assert sorted(daemon.trace()) == ["leased", "one", "two"]


def test_a_fifo_in_a_spool_works_as_elsewhere(daemon):
    daemon.start(HELD)
    guard = guard_of(daemon)
    bash(daemon, "mkfifo $S/.pipe; echo through > $S/.pipe & grep -q through $S/.pipe")
    assert (protection(daemon), guard_of(daemon)) == ("full", guard)
