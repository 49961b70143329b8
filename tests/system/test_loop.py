import os
import signal

from spoold.system.loop import Loop


def test_a_signal_that_came_too_late_for_the_poll_is_heard_in_the_same_turn():
    """Else a pool would fill the slot of a command that Ctrl-C has just ended."""
    loop, heard = Loop(), []
    reader, writer = os.pipe()
    os.close(writer)
    loop.on_signal(signal.SIGUSR1, lambda: heard.append("signal"))
    loop.watch(reader, lambda: signal.raise_signal(signal.SIGUSR1))
    try:
        loop.turn()
    finally:
        signal.signal(signal.SIGUSR1, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        os.close(reader)
    assert heard == ["signal"]
