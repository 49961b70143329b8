"""Going on in the background, once the caller has been given all that it waits for."""

import os


def detach() -> int:
    """Go on in a child, and return a descriptor. The caller's process exits when that is written.

    If the child ends first, the caller's process exits as the child did.
    """
    ready, tell_ready = os.pipe()
    if pid := os.fork():
        os.close(tell_ready)
        status = 0 if os.read(ready, 1) else os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        os._exit(status if status >= 0 else 128 - status)
    return tell_ready
