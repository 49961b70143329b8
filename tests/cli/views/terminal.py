"""A command on a real pseudo-terminal."""

import os
import re
import select
import termios
from contextlib import suppress

from rich.cells import cell_len

from tests.rigs.waiting import PATIENCE, until

HOME = "\x1b[H"
ENTER_SCREEN, LEAVE_SCREEN = "\x1b[?1049h", "\x1b[?1049l"
HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"
STYLE = re.compile(r"\x1b\[([0-9;]*)m")
_CONTROL = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_SETTINGS = {"COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"}


def lines(output):
    return [line.rstrip() for line in _CONTROL.sub("", output).splitlines()]


def widest(output):
    return max(map(cell_len, _CONTROL.sub("", output).splitlines()))


def has_colour(output):
    codes = [int(code or 0) for style in STYLE.findall(output) for code in style.split(";")]
    return any(code >= 30 for code in codes)


class Terminal:
    def __init__(self, daemon, command, size=(80, 24), **variables):
        self._master, self._slave = os.openpty()
        self._received = b""
        self.resize(*size)
        self.modes_at_first = self.modes()
        env = {name: value for name, value in daemon.env.items() if name not in _SETTINGS}
        self.process = daemon.popen(
            # The test run may itself be a background job, which ignores Ctrl-C.
            ["env", "--default-signal", "setsid", "--ctty", *command],
            env=env | {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"} | variables,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._slave),
        )

    def close(self):
        os.close(self._master)
        os.close(self._slave)

    def resize(self, columns, rows):
        termios.tcsetwinsize(self._master, (rows, columns))

    def modes(self):
        return termios.tcgetattr(self._slave)

    def type(self, keys):
        os.write(self._master, keys.encode())

    def output(self):
        with suppress(OSError):  # a hang-up, once the command has ended
            while select.select([self._master], [], [], 0.01)[0]:
                self._received += os.read(self._master, 1 << 16)
        return self._received.decode(errors="replace")

    def frame(self):
        """The last that a full-screen command has begun to draw."""
        return self.output().rpartition(HOME)[2]

    def until_frame(self, words, rows=24):
        def whole():
            frame = self.frame()
            return words in "\n".join(lines(frame)) and len(lines(frame)) == rows and frame

        return until(whole)

    def finish(self, status=0):
        until(lambda: (self.output(), self.process.poll())[1] is not None)
        output = self.output()
        assert self.process.wait(PATIENCE) == status, output
        return output

    def is_restored(self):
        output = self.output()
        return (
            self.modes() == self.modes_at_first
            and output.rfind(LEAVE_SCREEN) > output.rfind(ENTER_SCREEN)
            and output.rfind(SHOW_CURSOR) > output.rfind(HIDE_CURSOR)
        )
