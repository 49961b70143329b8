"""Asking the system's systemd about a service, through libsystemd.

systemctl would do, but each call of it takes half as long as starting the service does.
"""

import ctypes
import errno
import os
import time
from ctypes import byref, c_char, c_uint32, c_uint64, c_void_p

_ADDRESS = b"unix:path=/run/systemd/private"  # as root's systemctl does, which needs no D-Bus
_ROOT, _MANAGER = b"/org/freedesktop/systemd1", b"org.freedesktop.systemd1.Manager"
_PROPERTIES, _SERVICE = b"org.freedesktop.DBus.Properties", "org.freedesktop.systemd1.Service"
_NO_SUCH_THING = (errno.ENOENT, errno.EBADR)  # a unit, and a property
_PATIENCE = 60.0  # systemd hangs up while it executes itself again, as on an upgrade
_UNKNOWN = (1 << 64) - 1


class Unit:
    """One transient service, which need not exist. Each question blocks until it is answered.

    It holds the last reply, and a connection from the first question until `hang_up`. Call that
    before any long wait: systemd sends all its news to each connection, read or not.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._library = ctypes.CDLL("libsystemd.so.0")
        self._bus, self._reply = c_void_p(), c_void_p()

    def number(self, name: str, kind: bytes) -> int | None:
        """Return a property of the D-Bus type `kind`, or None if this systemd does not know it."""
        path = b"%b/unit/%b" % (_ROOT, self.name.replace("-", "_2d").replace(".", "_2e").encode())
        if not self._call(path, _PROPERTIES, b"Get", _SERVICE, name):
            return None
        value = c_uint64() if kind == b"t" else c_uint32()
        self._library.sd_bus_message_read(self._reply, b"v", kind, byref(value))
        return None if value.value == _UNKNOWN else value.value

    def pids(self) -> list[int]:
        """Return its processes, whichever version of cgroups the host has."""
        found, pid = [], c_uint32()
        if self._call(_ROOT, _MANAGER, b"GetUnitProcesses", self.name):
            self._library.sd_bus_message_enter_container(self._reply, c_char(b"a"), b"(sus)")
            read = self._library.sd_bus_message_read
            while read(self._reply, b"(sus)", None, byref(pid), None) > 0:
                found.append(pid.value)
        return found

    def remove(self) -> None:
        """Have it stopped and forgotten, also if it has failed, and hang up."""
        self._call(_ROOT, _MANAGER, b"ResetFailedUnit", self.name)
        self._call(_ROOT, _MANAGER, b"StopUnit", self.name, "replace")
        self.hang_up()  # at once, which spares systemd the news of the stop

    def hang_up(self) -> None:
        self._forget_reply()
        self._library.sd_bus_close_unref(self._bus)
        self._bus = c_void_p()

    def _forget_reply(self) -> None:
        self._library.sd_bus_message_unref(self._reply)
        self._reply = c_void_p()

    def _call(self, path: bytes, interface: bytes, method: bytes, *words: str) -> bool:
        """Call a method, and tell whether there is such a unit or property."""
        library, deadline = self._library, time.monotonic() + _PATIENCE
        self._forget_reply()
        while True:
            if not self._bus:
                library.sd_bus_new(byref(self._bus))
                library.sd_bus_set_address(self._bus, _ADDRESS)
                library.sd_bus_start(self._bus)
            arguments = byref(self._reply), b"s" * len(words), *map(str.encode, words)
            status = library.sd_bus_call_method(
                self._bus, None, path, interface, method, None, *arguments
            )
            if status >= 0 or -status in _NO_SUCH_THING:
                return bool(self._reply)
            self.hang_up()
            if time.monotonic() > deadline:
                raise OSError(-status, f"systemd does not answer: {os.strerror(-status)}")
            time.sleep(0.1)
