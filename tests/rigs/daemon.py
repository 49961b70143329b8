"""A real daemon on a scratch root, driven through the real command."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from spoold.config import paths
from spoold.protocol import messages
from spoold.protocol.queries import Status
from spoold.protocol.transport import Transport
from tests.rigs import processes
from tests.rigs.waiting import PATIENCE, until

BIN = Path(sys.executable).parent


def clean_environment():
    """Ours, less any trace of a spoold that runs these tests, and with this spoold on the PATH."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("SPOOLD_")}
    return env | {"PATH": f"{BIN}:{env['PATH']}"}


class Daemon:
    def __init__(self, root):
        self.root = Path(root)
        self.spool = self.root / "spool"
        self.state = self.root / "state"
        self.paths = paths.find(root=str(root))
        self.env = clean_environment() | {"SPOOLD_ROOT": str(root)}
        self.command = [str(BIN / "spoold")]
        self.process = None
        self._started = []
        # Where tasks of any user leave their traces.
        self.scratch = self.root / "scratch"
        self.scratch.mkdir(parents=True, exist_ok=True)
        self.scratch.chmod(0o777)
        self._trace = self.scratch / "trace"
        self._trace.touch()
        self._trace.chmod(0o666)

    # The daemon

    def configure(self, config):
        (self.root / "spoold.toml").write_text(config)

    def launch(self, *arguments, wrapper=(), **options):
        """Start it, and do not wait until it is ready. `wrapper` is a command that execs it."""
        with open(self.root / "journal", "ab") as journal:
            command = [*wrapper, *self.command, "serve", *arguments]
            self.process = self.popen(command, stdout=journal, stderr=journal, **options)
        return self.process

    def start(self, config=None, *arguments, **options):
        if config is not None:
            self.configure(config)
        before = self.journal().count(" is ready: ")
        self.launch(*arguments, **options)
        until(
            lambda: self.journal().count(" is ready: ") > before or self.process.poll() is not None
        )
        assert self.process.poll() is None, self.journal()
        return self

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, number=signal.SIGUSR2):
        self.stop(number)
        self.start()

    def reload(self, config):
        self.configure(config)
        self.run("reload")

    def journal(self):
        path = self.root / "journal"
        return path.read_text() if path.exists() else ""

    def processes(self, name=None):
        return [pid for pid in processes.of_root(self.root) if name in (None, processes.name(pid))]

    def waiters(self):
        """The commands that have asked the daemon something, and have no answer yet."""
        commands = set(self.processes("spoold")) - {self.process.pid}
        return [*filter(processes.awaits_an_answer, commands)]

    def describe(self):
        """Its journal's end, its tasks and its processes, for the report of a failure."""
        parts = [self.journal()[-6000:]]
        for arguments in (["status"], ["list", "--since", "1s"]):
            with suppress(subprocess.TimeoutExpired):
                command = [*self.command, *arguments]
                done = subprocess.run(command, env=self.env, capture_output=True, timeout=5)
                parts.append((done.stdout + done.stderr).decode(errors="replace")[-3000:])
        parts += [
            f"{pid} {processes.name(pid)} {processes.stat(pid)[:2]}" for pid in self.processes()
        ]
        return "\n".join(parts)

    def clean_up(self):
        for process in self._started:
            process.kill()
        while pids := self.processes():
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        for process in self._started:
            with process:
                pass

    # Commands

    def popen(self, command, **options):
        options = {"env": self.env, "stdin": subprocess.DEVNULL, "cwd": self.scratch, **options}
        self._started.append(subprocess.Popen(list(map(str, command)), **options))
        return self._started[-1]

    def begin(self, *arguments, **options):
        """A command in the background, with its output on pipes."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return self.popen([*self.command, *arguments], **pipes | options)

    def run(self, *arguments, status=0, **options):
        """A command, which must exit with `status` unless that is None."""
        defaults = {"env": self.env, "cwd": self.scratch, "text": True, "timeout": 2 * PATIENCE}
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        command = [*self.command, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, **defaults | options)
        assert status in (None, done.returncode), (done, self.journal()[-3000:])
        assert "Traceback" not in str(done.stderr), done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def submit(self, script, *flags, **options):
        """A script on stdin. Returns its id."""
        return int(self.run("submit", *flags, "-", input=script, **options).stdout)

    def drop(self, name, script, queue=None):
        path = (self.root / "spool.d" / queue if queue else self.spool) / name
        path.write_bytes(script.encode() if isinstance(script, str) else script)
        return path

    def wait(self, *tasks, status=0):
        """For these, or for all that the daemon has ever had."""
        return self.run("wait", *tasks or ("--since", "1d"), status=status)

    def log(self, task):
        return self.run("log", task).stdout

    def tasks(self, *flags):
        return self.json("list", *flags)

    def show(self, task):
        return self.json("show", task)

    def states(self):
        return {task["name"]: task["state"] for task in self.tasks()}

    def ask(self, request):
        """The reply as JSON. It is for polling: a hundred times cheaper than a command."""
        client = Transport(self.paths)
        try:
            return messages.encode(client.ask(request))[0]
        finally:
            client.close()

    def counts(self):
        return self.ask(Status())["counts"]

    def until_count(self, state, number):
        until(lambda: self.counts()[state] == number)

    # What tasks did. The first three return shell code.

    def mark(self, word):
        return f"echo {word} >> {self._trace}"

    def gate(self, name="gate"):
        """Blocks until `open`."""
        return f"until [ -e {self.scratch}/{name} ]; do sleep 0.02; done"

    def traced(self, name, body=":"):
        """One line, which marks +NAME before `body` and -NAME after it."""
        return f"{self.mark(f'+{name}')}; {body}; {self.mark(f'-{name}')}"

    def open(self, name="gate"):
        (self.scratch / name).touch()

    def trace(self):
        return self._trace.read_text().split()

    def until_marked(self, *words):
        until(lambda: set(words) <= set(self.trace()))

    def started(self):
        return [word[1:] for word in self.trace() if word.startswith("+")]

    def peak(self):
        running = peak = 0
        for word in self.trace():
            running += {"+": 1, "-": -1}.get(word[0], 0)
            peak = max(peak, running)
        return peak
