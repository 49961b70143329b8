"""Every path that spoold uses."""

import os
import zlib
from typing import NamedTuple

from spoold.errors import BadConfig

# The variables that lead a command to its daemon.
VARIABLES = ("SPOOLD_ROOT", "SPOOLD_USER")


class Paths(NamedTuple):
    """Where one daemon keeps its files."""

    config: str
    spool: str
    queues: str
    state: str
    socket: str
    environment: dict[str, str]  # what a task needs for `find` to give these paths again

    @property
    def drop_ins(self) -> str:
        return f"{self.config}.d"

    @property
    def database(self) -> str:
        return f"{self.state}/spoold.db"

    @property
    def last_config(self) -> str:
        return f"{self.state}/last-config.json"

    @property
    def daemon_lock(self) -> str:
        return f"{self.state}/daemon.lock"

    @property
    def daemon_pid(self) -> str:
        return f"{self.state}/daemon.pid"

    @property
    def handles(self) -> str:
        return f"{self.state}/handles"

    @property
    def work(self) -> str:
        return f"{self.state}/work"

    @property
    def output(self) -> str:
        return f"{self.state}/output"

    @property
    def runner_log(self) -> str:
        return f"{self.state}/runners.log"

    @property
    def modes(self) -> dict[str, int]:
        """Return each directory's mode. A task passes `state` and `work` to reach its script."""
        return {self.state: 0o711, self.work: 0o711, self.handles: 0o700, self.output: 0o700}

    def output_of(self, task: int) -> str:
        return f"{self.output}/{task // 1000}/{task}"

    def output_of_attempt(self, task: int, number: int) -> str:
        return f"{self.output_of(task)}/{number}"

    def output_of_alert(self, subject: str) -> str:
        """Return where the output of a hook goes that tells of no one task, as sendmail's does."""
        return f"{self.state}/alerts/{zlib.crc32(ascii(subject).encode()):08x}"


SYSTEM = Paths(
    config="/etc/spoold.toml",
    spool="/var/spool/spoold",
    queues="/var/spool/spoold.d",
    state="/var/lib/spoold",
    socket="/run/spoold/spoold.sock",
    environment={},
)


def find(root: str | None = None, user: bool = False) -> Paths:
    """Return the paths that `--root` or `--user` name, else those that the environment names."""
    if not root and not user:
        root, user = os.environ.get("SPOOLD_ROOT"), os.environ.get("SPOOLD_USER") == "1"
    if root:
        return _under(os.path.abspath(root))
    return _of_user() if user else SYSTEM


def _under(root: str) -> Paths:
    names = ("spoold.toml", "spool", "spool.d", "state", "run/spoold.sock")
    config, spool, queues, state, socket = (os.path.join(root, name) for name in names)
    return Paths(config, spool, queues, state, socket, {"SPOOLD_ROOT": root})


def _of_user() -> Paths:
    defaults = {
        "XDG_CONFIG_HOME": os.path.expanduser("~/.config"),
        "XDG_STATE_HOME": os.path.expanduser("~/.local/state"),
        "XDG_RUNTIME_DIR": f"/run/user/{os.getuid()}",  # cron does not set it
    }
    xdg = {name: os.environ.get(name) or default for name, default in defaults.items()}
    for name, path in xdg.items():
        if not os.path.isabs(path):
            raise BadConfig(f'{name} is "{path}". Set it to an absolute path.')
    base = f"{xdg['XDG_STATE_HOME']}/spoold"
    return Paths(
        config=f"{xdg['XDG_CONFIG_HOME']}/spoold.toml",
        spool=f"{base}/spool",
        queues=f"{base}/spool.d",
        state=f"{base}/state",
        socket=f"{xdg['XDG_RUNTIME_DIR']}/spoold.sock",
        environment={"SPOOLD_USER": "1", **xdg},
    )
