"""Asking the system's systemd about a service, through libsystemd.

systemctl would do, but each call of it takes half as long as starting the service does.
"""

import ctypes
import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char, c_uint32, c_uint64, c_void_p
from functools import cache

_ADDRESS = b"unix:path=/run/systemd/private"  # as root's systemctl does, which needs no D-Bus
_NAME, _ROOT = b"org.freedesktop.systemd1", b"/org/freedesktop/systemd1"
_SERVICE = "org.freedesktop.systemd1.Service"
_NO_SUCH_THING = (errno.ENOENT, errno.EBADR)  # a unit, and a property
_PATIENCE = 60.0  # systemd hangs up while it executes itself again, as on an upgrade
_UNKNOWN = (1 << 64) - 1


def number(unit: str, name: str, kind: bytes) -> int | None:
    """Return a property of the D-Bus type `kind`, or None if this systemd does not know it."""
    path = b"%b/unit/%b" % (_ROOT, unit.replace("-", "_2d").replace(".", "_2e").encode())
    value = c_uint64() if kind == b"t" else c_uint32()
    with _call(path, b"org.freedesktop.DBus.Properties", b"Get", _SERVICE, name) as reply:
        if not reply or _library().sd_bus_message_read(reply, b"v", kind, byref(value)) < 0:
            return None
    return None if value.value == _UNKNOWN else value.value


def pids(unit: str) -> list[int]:
    """Return the processes of a unit, whichever version of cgroups the host has."""
    found, pid = [], c_uint32()
    with _call(_ROOT, _NAME + b".Manager", b"GetUnitProcesses", unit) as reply:
        if reply:
            _library().sd_bus_message_enter_container(reply, c_char(b"a"), b"(sus)")
            while _library().sd_bus_message_read(reply, b"(sus)", None, byref(pid), None) > 0:
                found.append(pid.value)
    return found


def remove(unit: str) -> None:
    """Have a transient unit stopped and forgotten, also if it has failed."""
    for method, *arguments in (b"StopUnit", unit, "replace"), (b"ResetFailedUnit", unit):
        with _call(_ROOT, _NAME + b".Manager", method, *arguments):
            pass


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libsystemd.so.0")


@contextmanager
def _call(path: bytes, interface: bytes, method: bytes, *words: str) -> Iterator[c_void_p]:
    """Yield the reply, which is null if there is no such unit or property."""
    library, deadline = _library(), time.monotonic() + _PATIENCE
    bus, reply = c_void_p(), c_void_p()
    arguments = None, byref(reply), b"s" * len(words), *map(str.encode, words)
    while True:
        library.sd_bus_new(byref(bus))
        library.sd_bus_set_address(bus, _ADDRESS)
        library.sd_bus_start(bus)
        status = library.sd_bus_call_method(bus, _NAME, path, interface, method, *arguments)
        library.sd_bus_close_unref(bus)
        if status >= 0 or -status in _NO_SUCH_THING:
            break
        if time.monotonic() > deadline:
            raise OSError(-status, f"systemd does not answer: {os.strerror(-status)}")
        time.sleep(0.1)
    try:
        yield reply
    finally:
        library.sd_bus_message_unref(reply)
