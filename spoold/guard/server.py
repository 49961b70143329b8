"""The guard's loop: it answers the opens that wait, and the daemon."""

import errno
import os
import resource
import select
import signal
import socket
import struct
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from typing import NoReturn

from spoold.guard import Protection, copies, kernel, orders
from spoold.guard.files import GuardedSpool
from spoold.guard.names import Names
from spoold.guard.opens import Opens
from spoold.guard.uploads import Uploads
from spoold.system.kernel import set_name, spawn, vector

_LONGEST_HOLD = 1.9  # after which the kernel kills a guard that has stalled, and so frees all opens
_TICK, _BUSY_TICK = 0.5, 0.02  # the longest sleep, when idle and when something is pending
_BURST_MILLISECONDS = 1
_LONGEST_READ = 0.05  # of one event, after which another thread carries on
_HANDOVER = 0.3  # at most, for one guard to finish its work, and for the next to get its locks
_LINGER = 60.0  # how long we go on without a daemon
_CLOCK_LAG = 0.02  # a file's times come from a coarser clock than ours
_EVENTS_AT_ONCE, _MOST_WAITING, _LONGEST_ORDER = 256, 1000, 10_000


def main(socket_path: str, remote_spool: str | None = None) -> None:
    """Serve the socket that is our stdin, or guard the remote spool that has this descriptor."""
    set_name(b"spoold-guard")
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # sent when a writer breaks a lease
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    os.umask(0o077)
    with suppress(OSError):
        os.nice(-10)  # writers wait for us
    if remote_spool:
        _guard_remote(int(remote_spool))
    else:
        Server(socket.socket(fileno=0), socket_path).run()


def _guard_remote(fd: int) -> None:
    """Guard a spool whose server may hang, until the other end of our stdout is closed."""
    names = Names(most_descriptors=0)  # NFS cannot remove a file that we hold
    poll, directory = select.poll(), None
    poll.register(sys.stdout, 0)
    poll.register(names.inotify.fd, select.POLLIN)
    while True:
        with suppress(OSError):  # its server may answer better later
            directory = directory or Assignment(fd)
            if not directory.spool and kernel.lock_alone(directory.fd):
                directory.spool = names.add(directory.fd, None)
        pause = _TICK if names.pause is None else names.pause
        if sys.stdout.fileno() in dict(poll.poll(1000 * pause)):
            return
        names.catch_up()
        names.finish()


class Assignment:
    """A directory of scripts that we are to guard. It has no `spool` while another guard does."""

    def __init__(self, fd: int) -> None:
        self.fd = os.open(".", os.O_RDONLY, dir_fd=fd)  # anew, so that its lock is ours alone
        self.spool: GuardedSpool | None = None
        self.bypass: int | None = None
        self.knows_creators = False
        self.other_guard_seen_at: float | None = None

    def was_written_unguarded(self) -> bool:
        """Tell whether it has changed since another guard, now gone, was last seen to have it."""
        if not self.other_guard_seen_at:
            return False
        moment = self.other_guard_seen_at - _CLOCK_LAG
        with suppress(FileNotFoundError):  # which is a change too
            names = [".", *os.listdir(self.fd)]
            return any(os.lstat(name, dir_fd=self.fd).st_ctime > moment for name in names)
        return True


class Server:
    """Serves the daemon that started it, and lingers until the next one has started its own.

    Only the thread that holds `_lock` touches anything here. It lets go while it reads an event,
    which lasts as long as a write lease on that file does, so that another thread can carry on.
    """

    def __init__(self, listener: socket.socket, path: str) -> None:
        self._listener, self._path = listener, path
        self._socket_file = os.stat(path)
        self._daemon: socket.socket | None = None
        self._alone_since = time.monotonic()
        self._quit_by: float | None = None
        self._directories: dict[int, Assignment] = {}
        self._remote: dict[int, int] = {}  # for each, the pipe whose closing ends its own guard
        self._switch = kernel.DeadMansSwitch()
        self._lock = threading.Lock()
        self._has_read = threading.Event()  # a read has begun since `run` last looked
        self._late: deque[kernel.Access] = deque()  # read by threads that were then replaced
        self._most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (self._most_files, self._most_files))
        self._fanotify: kernel.Fanotify | None = None
        self._best = Protection.FULL  # that any spool can have here
        try:
            self._fanotify = kernel.Fanotify()
        except PermissionError:
            self._best = Protection.NOT_ROOT if os.geteuid() else Protection.FORBIDDEN
        except OSError as error:
            self._best = Protection.LIMITS if error.errno == errno.EMFILE else Protection.OLD_KERNEL
        ignore = self._fanotify.ignore if self._fanotify else None
        self._names = Names(self._most_files // 2, ignore)
        self._uploads = Uploads(self._most_files // 4)
        self._everything, self._urgent = select.poll(), select.poll()
        for fd in (listener.fileno(), self._names.inotify.fd, self._uploads.inotify.fd):
            self._everything.register(fd, select.POLLIN)
        self._opens: Opens | None = None
        if self._fanotify:
            most_waiting = min(_MOST_WAITING, self._most_files // 8)
            self._opens = Opens(self._fanotify, self._names, most_waiting)
            for poll in (self._everything, self._urgent):
                poll.register(self._fanotify.fd, select.POLLIN)

    def run(self) -> None:
        """Start a thread that serves, and another whenever that one is stuck in a read."""
        threading.excepthook = _crash
        while True:
            if not self._has_read.is_set() and self._lock.acquire(blocking=False):
                threading.Thread(target=self._serve).start()
            self._has_read.wait()
            self._has_read.clear()
            time.sleep(_LONGEST_READ)

    def _serve(self) -> None:
        last_tick = 0.0
        while True:
            now = time.monotonic()
            waiting = self._opens.waiting if self._opens else []
            is_busy = bool(waiting or self._uploads.removed or self._quit_by or not self._daemon)
            if is_busy or now > last_tick + _TICK / 4:
                last_tick = now
                longest_wait = now - waiting[0].since if waiting else 0
                self._switch.set(max(_LONGEST_HOLD - longest_wait, 0.3))
                self._tick(now)
            pause = 0 if self._uploads.is_busy else self._names.pause
            if pause is None:
                has_stuck_thread = threading.active_count() > 2
                pause = _BUSY_TICK if is_busy or has_stuck_thread else _TICK
            ready = dict(self._everything.poll(1000 * pause))
            self._catch_up()
            if self._daemon and self._daemon.fileno() in ready:
                self._obey(self._daemon)
            elif self._listener.fileno() in ready:
                self._hang_up()
                self._daemon, _ = self._listener.accept()
                self._everything.register(self._daemon, select.POLLIN)
                self._urgent.register(self._daemon, select.POLLIN)
            elif any(pipe in ready for pipe in self._remote.values()):
                os._exit(1)  # the daemon reports the lapse, and starts all guards again

    def _catch_up(self) -> None:
        deadline = time.monotonic() + _TICK / 4
        for handled in range(_EVENTS_AT_ONCE):
            # In a burst the next open is about to come, so we do not wake for a change of a name.
            ready = dict(self._urgent.poll(_BURST_MILLISECONDS if handled else 0))
            has_event = self._late or (self._fanotify and self._fanotify.fd in ready)
            self._names.catch_up()  # second, so that it covers all that came before that event
            if not has_event or not self._opens or time.monotonic() > deadline:
                break
            event = self._late.popleft() if self._late else self._read_event()
            if event:
                self._opens.handle(event)
        self._names.finish()
        if self._opens:
            self._opens.admit()
        self._uploads.catch_up()

    def _read_event(self) -> kernel.Access | None:
        assert self._fanotify
        # The kernel refuses an open that it cannot give us a descriptor for. Better that we die.
        os.close(os.dup(0))
        self._lock.release()
        self._has_read.set()
        event = self._fanotify.read()
        if not self._lock.acquire(blocking=False):
            self._late.extend([event] if event else [])
            raise SystemExit  # of this thread alone
        return event

    def _is_safe(self) -> bool:
        """Tell whether no script exists only in our memory, or only through our descriptors."""
        return self._names.is_safe and not (self._opens and self._opens.rewritten)

    def _tick(self, now: float) -> None:
        if self._opens:
            self._opens.tidy()
        for directory in self._directories.values():
            if not directory.spool:  # the other guard may have ended
                self._guard(directory)
        if self._quit_by:
            self._names.catch_up()  # the next guard leaves to us all that came before our last copy
            is_done = (self._is_safe() and not self._uploads.removed) or now > self._quit_by
        else:
            is_expected = now < self._alone_since + _LINGER
            is_done = not self._daemon and not (is_expected and self._can_be_reached())
        if is_done:
            self._names.abandon(list(self._names.displaced))
            self._exit()

    def _exit(self) -> NoReturn:
        """Let the next guard take over first: our exit lasts while that holds an open up."""
        hot_folders = [top.folder.fd for top in self._uploads.tops.values()]
        for fd in [each.fd for each in self._directories.values()] + hot_folders:
            os.close(fd)  # and with it our lock
        if self._daemon:
            self._daemon.close()
        if self._fanotify:
            os.close(self._fanotify.fd)
        os._exit(0)

    def _can_be_reached(self) -> bool:
        """Tell whether the next daemon can relieve us. If not, our locks would be in its way."""
        with suppress(OSError):
            if os.path.samestat(os.stat(self._path), self._socket_file):
                return True
        # A daemon connects before it puts its own guard's socket in the place of ours.
        return self._listener.fileno() in dict(self._everything.poll(0))

    def _hang_up(self) -> None:
        if self._daemon:
            self._everything.unregister(self._daemon)
            self._urgent.unregister(self._daemon)
            self._daemon.close()
            self._daemon, self._alone_since = None, time.monotonic()
            if self._names.is_standing_by:  # the previous guard was never told to quit
                os._exit(0)

    def _obey(self, daemon: socket.socket) -> None:
        try:
            message, fds, _, _ = socket.recv_fds(daemon, _LONGEST_ORDER, 1)
            if message == orders.QUIT:
                self._quit_by = time.monotonic() + _HANDOVER
                return
            order, number = orders.ORDER.unpack_from(message)
            for fd in fds:
                self._add(order, number, fd, skipped=message[orders.ORDER.size :])
            self._carry_out(order, number)
            added = self._directories.get(number) if fds else None
            bypass = [added.bypass] if added and added.bypass else []
            protection = orders.PROTECTIONS.index(self._protection(number))
            answer = orders.ANSWER.pack(protection, self._is_safe())
            socket.send_fds(daemon, [answer], bypass)
        except (OSError, struct.error):
            self._hang_up()

    def _add(self, order: bytes, number: int, fd: int, skipped: bytes) -> None:
        with suppress(OSError):
            if order == orders.ADD_REMOTE:
                self._remote[number] = self._start_remote(fd)
            elif order == orders.ADD_HOT:
                self._uploads.add(number, fd, os.fsdecode(skipped).split("\0"))
            elif fd < self._most_files * 3 // 4:  # the other descriptors are for events
                self._directories[number] = Assignment(fd)
                self._guard(self._directories[number])
        os.close(fd)

    def _carry_out(self, order: bytes, number: int) -> None:
        if order == orders.REMOVE and number in self._remote:
            self._everything.unregister(self._remote[number])
            os.close(self._remote.pop(number))
        elif order == orders.REMOVE and number in self._uploads.tops:
            self._uploads.remove(number)
        elif order == orders.REMOVE and number in self._directories:
            self._unguard(self._directories[number])
            os.close(self._directories.pop(number).fd)
        elif order == orders.STAND_BY:
            self._names.is_standing_by = True
        elif order == orders.TAKE_OVER:
            deadline = time.monotonic() + _HANDOVER  # a process's descriptors close one by one
            for directory in self._directories.values():
                while not kernel.lock_alone(directory.fd):
                    if time.monotonic() > deadline:  # it is another daemon's guard that has it
                        self._unguard(directory)
                        directory.other_guard_seen_at = time.time()
                        break
                    time.sleep(0.001)
            self._names.take_over()

    def _protection(self, number: int) -> Protection:
        if number in self._remote:
            return Protection.REMOTE
        if top := self._uploads.tops.get(number):
            return Protection.FULL if top.folder.is_fully_watched else Protection.LIMITS
        if not (directory := self._directories.get(number)):
            return Protection.NONE
        if not (spool := directory.spool):  # another guard has it, unless we get the lock
            return Protection.NONE if kernel.lock_alone(directory.fd) else self._best
        if not self._fanotify:
            return self._best
        if not spool.holds_opens:
            return Protection.NO_MOUNT
        if not directory.knows_creators:
            return Protection.FILE_SYSTEM
        lacks_descriptors = any(file.spool is spool for file in self._names.lacking_descriptor)
        return Protection.LIMITS if lacks_descriptors else Protection.FULL

    def _start_remote(self, directory: int) -> int:
        ours, theirs = os.pipe()
        words = [os.fsencode(word) for word in (*orders.COMMAND, self._path, "3")]
        spawn(words[0], vector(words), vector([]), {0: theirs, 1: theirs, 3: directory})
        os.close(theirs)
        self._everything.register(ours, select.POLLIN)
        return ours

    def _guard(self, directory: Assignment) -> None:
        """Guard a directory, unless another daemon's guard does: two would each keep a copy."""
        if not self._names.is_standing_by and not kernel.lock_alone(directory.fd):
            directory.other_guard_seen_at = time.time()
            return
        if self._fanotify:
            with suppress(OSError):
                directory.bypass = self._fanotify.add(directory.fd)
                directory.knows_creators = self._fanotify.follow_creators(directory.fd)
        try:
            directory.spool = self._names.add(directory.fd, directory.bypass)
        except OSError:
            self._unguard(directory)
            return
        if directory.was_written_unguarded():
            copies.record_lapse(directory.spool.fd)
        if not self._names.is_standing_by:
            copies.remove_draft(directory.fd)  # which a guard that was killed may have left
        directory.other_guard_seen_at = None

    def _unguard(self, directory: Assignment) -> None:
        if directory.spool:
            self._names.remove(directory.spool)
        if self._fanotify and directory.bypass:
            self._fanotify.remove(directory.fd)
            os.close(directory.bypass)
        directory.spool = directory.bypass = None


def _crash(failure: threading.ExceptHookArgs) -> None:
    """End the whole guard with a thread that has failed. The daemon reports the lapse."""
    if failure.exc_type is SystemExit:
        return
    if getattr(failure.exc_value, "errno", None) != errno.EMFILE:  # which is no bug
        threading.__excepthook__(failure)
    os._exit(1)
