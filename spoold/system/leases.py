"""Telling whether a file is open for writing, by way of a read lease."""

import fcntl


def has_writer(fd: int) -> bool:
    """Tell whether anyone has this file open for writing, or is opening it so.

    If not, `fd` now holds a lease, and a writer's open waits until `fd` is closed. Another's file,
    and one on a file system without leases, passes as having no writer.
    """
    try:
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:
        pass
    return False
