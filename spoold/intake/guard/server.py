"""The guard's loop: it answers the opens that wait, and the daemon.

The daemon sends one byte, with a directory's descriptor where that applies, and gets one back.
"""

import os
import resource
import select
import signal
import socket
import struct
import time
from contextlib import ExitStack, suppress
from typing import NamedTuple

from spoold import __version__
from spoold.intake.guard import kernel
from spoold.intake.guard.kernel import DeadMansSwitch, Fanotify
from spoold.intake.guard.opens import Opens
from spoold.intake.guard.tracker import Tracker
from spoold.process.inotify import Inotify
from spoold.process.kernel import set_name

GREETING = __version__.encode().ljust(32)
ADD, ADD_REMOTE, REMOVE, REMOVE_OTHERS, BYPASS, QUIT = b"+", b"r", b"-", b"=", b"b", b"q"
FULL, PARTIAL, NONE = b"f", b"p", b"n"

_LONGEST_HOLD = 1.9  # after which the kernel kills a guard that has stalled, and so frees all opens
_LONGEST_WAIT = 1.4  # of one writer for another
_TICK, _BUSY_TICK = 0.6, 0.02
_BURST_MILLISECONDS = 1
_LINGER = 60.0  # without a daemon
_OPENS_AT_ONCE, _MOST_WAITING = 32, 1000  # each costs a descriptor

Key = tuple[int, int]  # a directory's device and inode


class HeldOpen(NamedTuple):
    """An open that has yet to be allowed."""

    fd: int
    thread: int
    since: float


class GuardedDirectory:
    """A spool that the daemon has named. It has no `watch` while another guard has it."""

    def __init__(self, fd: int, is_local: bool) -> None:
        self.fd = os.open(".", os.O_RDONLY, dir_fd=fd)  # anew, so that its lock is ours alone
        self.is_local = is_local
        self.watch: int | None = None
        self.bypass: int | None = None


def serve(socket_path: str) -> None:
    set_name(b"spoold-guard")
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # sent when a writer breaks a lease
    os.umask(0o077)
    with suppress(OSError):
        os.nice(-10)  # writers wait for us
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    server = GuardServer(socket.socket(fileno=0), socket_path, most_files)
    server.run()
    os._exit(0)  # all at once, since the daemon takes the end of its connection for ours


class GuardServer:
    """Serves one daemon at a time, and lingers for the next when that one goes."""

    def __init__(self, listener: socket.socket, path: str, most_files: int) -> None:
        self._listener = listener
        self._path = path
        self._daemon: socket.socket | None = None
        self._daemon_pid = -1
        self._alone_since = time.monotonic()
        self._inotify = Inotify()
        self._fanotify: Fanotify | None = None
        with suppress(OSError):  # it needs CAP_SYS_ADMIN
            self._fanotify = Fanotify()
        if not self._fanotify:  # then it races each writer, so it should run as soon as it is woken
            with suppress(OSError):
                os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        # The kernel refuses an open that it cannot give us a descriptor for.
        self._most_waiting = min(_MOST_WAITING, most_files // 4)
        room = most_files - self._most_waiting - 2 * _OPENS_AT_ONCE
        self._tracker = Tracker(self._inotify, room)
        self._opens = Opens(self._tracker)
        self._switch = DeadMansSwitch()
        self._waiting: list[HeldOpen] = []
        self._directories: dict[Key, GuardedDirectory] = {}
        self._shared: set[Key] = set()  # those that another guard has for now
        self._named: set[Key] = set()  # by the present daemon
        self._everything, self._opens_only = select.poll(), select.poll()
        for fd in (listener.fileno(), self._inotify.fd):
            self._everything.register(fd, select.POLLIN)
        if self._fanotify:
            for poll in (self._everything, self._opens_only):
                poll.register(self._fanotify.fd, select.POLLIN)

    def run(self) -> None:
        last_tick, in_burst = 0.0, False
        while True:
            now = time.monotonic()
            if now > last_tick + _TICK / 4 or self._waiting:
                last_tick, in_burst = now, False
                oldest = self._waiting[0].since if self._waiting else now
                self._switch.set(max(oldest + _LONGEST_HOLD - now, 0.3))
                if not self._tick(now):
                    return
            # In a burst, each open brings us up to date: the other events need not wake us.
            if not (in_burst and self._opens_only.poll(_BURST_MILLISECONDS)):
                pause = _BUSY_TICK if self._waiting or self._tracker.has_work else _TICK
                for fd, _ in self._everything.poll(0 if self._tracker.is_behind else 1000 * pause):
                    if fd == self._listener.fileno():
                        self._accept()
                    elif self._daemon and fd == self._daemon.fileno() and not self._obey():
                        return
            in_burst = self._answer_opens()

    def _answer_opens(self) -> bool:
        """Let each open go on, unless it waits for a writer. Tell whether more are likely."""
        if not (fanotify := self._fanotify):
            self._tracker.catch_up()
            return False
        new, now = fanotify.read(_OPENS_AT_ONCE), time.monotonic()
        had_events = self._opens.catch_up()  # second, so it covers all that came before those
        opens, self._waiting = self._waiting + [HeldOpen(*each, now) for each in new], []
        for each in opens:
            can_wait = now < each.since + _LONGEST_WAIT and len(self._waiting) < self._most_waiting
            if self._may_go_on(each, can_wait, has_waited=each.since < now):
                fanotify.allow(each.fd)
            else:
                self._waiting.append(each)
        return not self._waiting and (bool(new) or had_events) and not self._tracker.has_moved_in

    def _may_go_on(self, held: HeldOpen, can_wait: bool, has_waited: bool) -> bool:
        with suppress(OSError):
            if held.thread == self._daemon_pid:
                self._opens.set_tails_aside()
            elif can_wait and has_waited and self._opens.is_being_written(held.fd):
                return False
            else:
                return self._opens.prepare_for(held.fd, held.thread, can_wait=can_wait)
        return True

    def _tick(self, now: float) -> bool:
        """Take over from other guards that have ended, and tell whether to go on."""
        for key in list(self._shared):
            self._guard(key)
        is_expected = now < self._alone_since + _LINGER
        return bool(self._daemon) or (is_expected and os.path.exists(self._path))

    def _accept(self) -> None:
        self._hang_up()
        with suppress(OSError):
            self._daemon, _ = self._listener.accept()
            self._everything.register(self._daemon, select.POLLIN)
            self._daemon.setblocking(False)
            credentials = self._daemon.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            self._daemon_pid, self._named = struct.unpack("3i", credentials)[0], set()
            self._daemon.send(GREETING)

    def _hang_up(self) -> None:
        if self._daemon:
            self._everything.unregister(self._daemon)
            self._daemon.close()
            self._daemon, self._daemon_pid, self._alone_since = None, -1, time.monotonic()

    def _obey(self) -> bool:
        """Do what the daemon asks, and tell whether to go on."""
        assert self._daemon
        try:
            order, fds, _, _ = socket.recv_fds(self._daemon, 1, 1)
            if order != QUIT:
                answer, bypass = self._carry_out(order, fds)
                socket.send_fds(self._daemon, [answer], [bypass] if bypass else [])
        except BlockingIOError:
            return True
        except OSError:
            order = b""
        if not order:
            self._hang_up()
        return order != QUIT

    def _carry_out(self, order: bytes, fds: list[int]) -> tuple[bytes, int | None]:
        """Return the answer, and any descriptor that goes with it."""
        for key in self._directories.keys() - self._named if order == REMOVE_OTHERS else ():
            self._remove(key)
        for fd in fds:
            with suppress(OSError), ExitStack() as stack:
                stack.callback(os.close, fd)
                key = (status := os.fstat(fd)).st_dev, status.st_ino
                if order in (ADD, ADD_REMOTE):
                    if key not in self._directories:
                        self._directories[key] = GuardedDirectory(fd, is_local=order == ADD)
                    self._named.add(key)
                    return self._guard(key), None
                if order == BYPASS and key in self._directories:
                    return NONE, self._directories[key].bypass
                if order == REMOVE and key in self._directories:
                    self._remove(key)
        return NONE, None

    def _guard(self, key: Key) -> bytes:
        """Guard a directory, unless another daemon's guard does: two would each keep a copy."""
        each = self._directories[key]
        self._shared.discard(key)
        if each.watch is None:
            try:
                if not kernel.lock_alone(each.fd):
                    self._shared.add(key)
                    return FULL if each.is_local and self._fanotify else PARTIAL
                if self._fanotify and each.is_local and not each.bypass:
                    with suppress(OSError):
                        each.bypass = self._fanotify.add(each.fd)
                each.watch = self._tracker.add(each.bypass or each.fd, bool(each.bypass))
            except OSError:
                return NONE
        return FULL if each.bypass else PARTIAL

    def _remove(self, key: Key) -> None:
        each = self._directories.pop(key)
        self._shared.discard(key)
        if each.watch is not None:
            self._tracker.remove(each.watch)
        if self._fanotify and each.bypass:
            self._fanotify.remove(each.fd)
            os.close(each.bypass)
        os.close(each.fd)
