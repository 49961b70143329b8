"""Typing commands as a user would, in a directory of the test's own."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.rigs.waiting import until

ROOT = Path(__file__).parents[2]

# Commands for the tasks under test, which prove order and concurrency by what they do.
_PROGRAMS = {
    # Its arguments, with their boundaries.
    "show": 'for word; do printf "<%s>" "$word"; done; echo',
    "await": 'until [ -e "$1" ]; do sleep 0.01; done',
    # `meet N NAME` ends once N have come, so it hangs unless they run side by side.
    "meet": 'mkdir -p met; touch "met/$2"; until [ "$(ls met | wc -l)" -ge "$1" ]; do\n'
    "sleep 0.01; done",
    # Logs its start and its end, for `peak`.
    "work": 'echo "+ $1" >>"$WORK_LOG"; sleep 0.03; echo "- $1" >>"$WORK_LOG"',
    # Leaves its pid in NAME.pid, and stays.
    "linger": 'echo $$ >"$1.new"; mv "$1.new" "$1.pid"; exec sleep 600',
}


class Screen:
    def __init__(self, fd):
        self.fd = fd
        self._seen = b""

    def read_until(self, text):
        while text not in self._seen:
            self._seen += os.read(self.fd, 4096)
        return self._seen


class Terminal:
    def __init__(self, directory):
        self.directory = directory / "home"
        self.directory.mkdir()
        programs = directory / "bin"
        programs.mkdir()
        for name, code in _PROGRAMS.items():
            (programs / name).write_text(f"#!/bin/sh\n{code}\n")
            (programs / name).chmod(0o755)
        self.environment = {
            "PATH": f"{programs}:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(directory),
            "TMPDIR": str(directory),
            "LANG": "C.UTF-8",
            "WORK_LOG": str(self.directory / "work.log"),
        }
        self._started = []
        self._screens = []

    def __truediv__(self, name):
        return self.directory / name

    def write(self, name, content):
        path = self / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(content))
        return path

    def start(self, command, **options):
        """A string is bash code. Each command leads a session, so Ctrl-C can go to its group."""
        options = {"stdin": -1, "stdout": -1, "stderr": -1, **options}
        words = ["bash", "-c", command] if isinstance(command, str) else command
        process = subprocess.Popen(
            # The test run may itself be a background job, which ignores Ctrl-C.
            ["env", "--default-signal", *words],
            cwd=self.directory,
            env=self.environment,
            start_new_session=True,
            **options,
        )
        self._started.append(process)
        return process

    def start_on_screen(self, command):
        ours, theirs = os.openpty()
        self._screens.append(Screen(ours))
        process = self.start(command, stdout=theirs, stderr=theirs)
        os.close(theirs)
        return process, self._screens[-1]

    def run(self, command, stdin=b""):
        process = self.start(command)
        return self.finish(process, stdin)

    def finish(self, process, stdin=b""):
        out, err = process.communicate(os.fsencode(stdin), timeout=90)
        out, err = os.fsdecode(out or b""), os.fsdecode(err or b"")
        assert "Traceback" not in err, err
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def output(self, command, stdin=b""):
        result = self.run(command, stdin)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def await_file(self, name):
        until((self / name).exists)

    def pid_of(self, name):
        """Return the pid of `linger NAME`, once it runs."""
        self.await_file(f"{name}.pid")
        return int((self / f"{name}.pid").read_text())

    def watches(self, broker, pid):
        """Tell whether the broker of `spoold shell` has a pidfd of this process."""
        with suppress(OSError):
            infos = Path(f"/proc/{broker}/fdinfo").iterdir()
            return any(f"Pid:\t{pid}\n" in info.read_text() for info in infos)

    def work_log(self):
        path = self / "work.log"
        return path.read_text().splitlines() if path.exists() else []

    def peak(self):
        """Return the most `work` that ran at once."""
        running = most = 0
        for line in self.work_log():
            running += 1 if line.startswith("+") else -1
            most = max(most, running)
        return most

    def close(self):
        for process in self._started:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(BrokenPipeError), process:
                pass
        for screen in self._screens:
            os.close(screen.fd)
        for file in self.directory.glob("*.pid"):
            pid = int(file.read_text())
            with suppress(OSError):
                if Path(f"/proc/{pid}/cwd").readlink() == self.directory:
                    os.kill(pid, signal.SIGKILL)
