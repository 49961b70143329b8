"""Accounts that every Debian has, in groups that exist only for the daemon under test."""

import json
import pwd
import socket
import subprocess
from dataclasses import replace
from pathlib import Path

from spoold.protocol import messages
from spoold.protocol.submission import Submit
from spoold.system import channel
from tests.rigs import bundle, needs
from tests.rigs.waiting import PATIENCE

# By name: the number and the members. "nobody" is in none.
GROUPS = {
    "spoold": (64001, ["games", "www-data"]),
    "droppers": (64002, ["mail", "news"]),
    "tapes": (64003, ["backup"]),
}

_CONNECT = "import socket, sys; socket.socket(fileno=int(sys.argv[1])).connect(sys.argv[2])"


def with_groups(daemon):
    """A wrapper that starts the daemon in a mount namespace with an /etc/group of its own."""
    needs.tools("unshare", "mount")
    lines = Path("/etc/group").read_text().splitlines()
    lines = [line for line in lines if line.partition(":")[0] not in GROUPS]
    lines += [f"{name}:x:{gid}:{','.join(members)}" for name, (gid, members) in GROUPS.items()]
    (file := daemon.root / "group").write_text("\n".join(lines) + "\n")
    return ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/group && exec "$@"', file]


class User:
    def __init__(self, name, daemon, command):
        self.name = name
        entry = pwd.getpwnam(name)
        self.uid, self.gid = entry.pw_uid, entry.pw_gid
        self.groups = [gid for gid, members in GROUPS.values() if name in members]
        self.identity = {"user": self.uid, "group": self.gid, "extra_groups": self.groups}
        self._daemon = daemon
        self._command = command

    def shell(self, script, status=0):
        return self._run(["sh", "-ec", script], status)

    def run(self, *arguments, status=0, **options):
        return self._run([self._command, *arguments], status, **options)

    def begin(self, *arguments):
        return self._daemon.popen([self._command, *arguments], **self.identity)

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def submit(self, script, *flags, **options):
        return int(self.run("submit", *flags, "-", input=script, **options).stdout)

    def connect(self):
        """The daemon knows a caller by whoever called connect, so a child of this user does."""
        connection = socket.socket(socket.AF_UNIX)
        fd, address = connection.fileno(), self._daemon.paths.socket
        self._run([bundle.PYTHON, "-IS", "-c", _CONNECT, fd, address], 0, pass_fds=[fd])
        return Line(connection)

    def _run(self, command, status, **options):
        daemon = self._daemon
        defaults = {"env": daemon.env, "cwd": daemon.scratch, "input": "", "timeout": PATIENCE}
        done = subprocess.run(
            [*map(str, command)],
            **defaults | self.identity | options,
            capture_output=True,
            text=True,
        )
        assert status in (None, done.returncode), (done, daemon.journal()[-3000:])
        assert "Traceback" not in done.stderr, done.stderr
        return done


class Line:
    """A connection to the daemon, for messages that no command would send."""

    def __init__(self, connection):
        self.socket = connection
        self.payload = b""
        self._buffer = bytearray()
        connection.settimeout(PATIENCE)

    @classmethod
    def to(cls, daemon):
        return cls(channel.connect(daemon.paths.socket))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, request, **fields):
        head, payload = messages.encode(request)
        self.socket.sendall(channel.encode(head | fields, payload))

    def ask(self, request, **fields):
        self.send(request, **fields)
        return self.receive()

    def receive(self):
        """None once the daemon has hung up."""
        while not (message := channel.take(self._buffer)):
            try:
                data = self.socket.recv(1 << 16)
            except ConnectionResetError:
                return None
            if not data:
                return None
            self._buffer += data
        head, self.payload = message
        return head


def submission(*argv, **fields):
    return replace(Submit(None, "by-hand", None, [*argv], False, [], "/", {}, 0o022), **fields)
