"""Real clients upload into a hot folder, through an OpenSSH server of the test's own."""

import hashlib
import os
import random
import signal
import socket
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.rigs import manual, needs
from tests.rigs.waiting import PATIENCE, until

pytestmark = [pytest.mark.root, pytest.mark.rig]

UID = 64010
HOW_TO = "docs/how-to/hot-folder.md"


class Server:
    """sshd on the loopback, with two accounts that exist only for it. One is in a chroot."""

    def __init__(self, daemon):
        needs.tools("sshd", "ssh-keygen", "sftp", "scp", "rsync", "rclone", "unshare")
        home = daemon.root / "ssh"
        self.key, self.folder = home / "key", home / "jail/upload"
        self.folder.mkdir(parents=True)
        os.chown(self.folder, UID, UID)
        subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", self.key], check=True)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        accounts = "".join(f"{name}:*:{UID}:{UID}::/:/bin/sh\n" for name in ("free", "jailed"))
        (home / "passwd").write_text(Path("/etc/passwd").read_text() + accounts)
        (home / "config").write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {self.key}\nPidFile none\n"
            f"AuthorizedKeysFile {self.key}.pub\nStrictModes no\nPasswordAuthentication no\n"
            "AllowUsers free jailed\nSubsystem sftp internal-sftp\n"
            "Match User jailed\nChrootDirectory /run/jail\nForceCommand internal-sftp\n"
        )
        setup = (
            f"mount --bind {home}/passwd /etc/passwd; mount -t tmpfs -o mode=755 none /run;"
            f"mkdir /run/sshd /run/jail; mount --bind {home}/jail /run/jail;"
            f"exec /usr/sbin/sshd -D -f {home}/config -E {home}/log"
        )
        daemon.popen(["unshare", "--mount", "sh", "-ec", setup])
        until(lambda: (home / "log").exists() and "listening" in (home / "log").read_text())
        self.options = (
            f"-F none -i {self.key} -oPort={self.port} -oBatchMode=yes -oLogLevel=ERROR"
            " -oStrictHostKeyChecking=no -oUserKnownHostsFile=/dev/null"
        )

    def sftp(self, commands, flags=""):
        return f"printf '%s\\n' {commands} | sftp -q {flags} {self.options} -b - jailed@127.0.0.1"


@pytest.fixture
def server(daemon):
    return Server(daemon)


def start(daemon, server, rest=""):
    handler = f'echo "$(sha256sum < "$1" | cut -c-64):$SPOOLD_TASK_NAME" >> {daemon.scratch}/trace'
    daemon.start(f"spool = '{server.folder}'\nuser = 'backup'\nhandler = '{handler}'\n{rest}")


def entry(content, name):
    return f"{hashlib.sha256(content).hexdigest()}:{name}"


def test_each_uploaded_file_is_handled_once_and_whole_while_the_daemon_is_killed(daemon, server):
    chance, expected = random.Random(1), []
    clients = {
        "sftp": server.sftp("'put -pr sftp /upload/'", "-l 4000"),
        "scp": f"scp -qr -l 4000 {server.options} scp jailed@127.0.0.1:/upload/",
        "rsync": f"rsync -a --bwlimit=500 -e 'ssh {server.options}' rsync"
        f" free@127.0.0.1:{server.folder}/",
        "rclone": "rclone -q --config= --bwlimit=500k copy rclone :sftp:/upload/rclone --retries=1"
        f" --sftp-host=127.0.0.1 --sftp-port={server.port} --sftp-user=jailed"
        f" --sftp-key-file={server.key} --sftp-disable-hashcheck --sftp-shell-type=none",
    }
    for client in clients:
        for number in range(24):
            path = daemon.scratch / (name := f"{client}/{number % 3}/{number % 2}/{number}.bin")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(chance.randbytes(chance.choice([0, 100, 20_000, 300_000])))
            path.chmod(chance.choice([0o600, 0o644]))
            expected.append(entry(path.read_bytes(), name))
    start(daemon, server, "settle = 2")
    output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    uploads = [daemon.popen(["sh", "-c", command], **output) for command in clients.values()]
    # Each daemon lives to handle a file or more, and is killed in the midst of the others.
    while (handled := len(daemon.trace())) < len(expected) - 10:
        until(lambda: len(daemon.trace()) > handled or any(each.poll() for each in uploads))
        if any(each.poll() for each in uploads):
            break
        time.sleep(chance.uniform(0, 0.2))
        daemon.restart(signal.SIGKILL)
    for upload in uploads:
        assert (upload.communicate(timeout=PATIENCE)[1], upload.returncode) == ("", 0)
    daemon.wait()
    assert Counter(daemon.trace()) == Counter(expected)
    done = server.folder / ".done"
    kept = [entry(p.read_bytes(), p.relative_to(done)) for p in done.rglob("*") if p.is_file()]
    assert sorted(kept) == sorted(expected)


@pytest.mark.parametrize("way", ["marker", "temporary name"])
def test_an_upload_that_is_cut_off_and_resumed_is_handled_once(daemon, server, way):
    start(daemon, server, "settle = 0.01\n" + "marker = '.ok'" * (way == "marker"))
    (daemon.scratch / "film").write_bytes(content := random.Random(1).randbytes(2_000_000))
    (daemon.scratch / "empty").touch()
    name = "film" if way == "marker" else "film.part"
    slow = server.sftp(f"'put film /upload/{name}'", "-l 800")
    cut = daemon.popen(["sh", "-c", slow], start_new_session=True, stdout=subprocess.DEVNULL)
    until(lambda: (server.folder / name).exists() and (server.folder / name).stat().st_size)
    os.killpg(cut.pid, signal.SIGKILL)
    for other in ["other", "other.ok"] if way == "marker" else ["other"]:
        (server.folder / other).touch()
    daemon.wait("other")
    assert (server.folder / name).stat().st_size < len(content)

    last = "put empty /upload/film.ok" if way == "marker" else f"rename /upload/{name} /upload/film"
    resumed = daemon.popen(["sh", "-c", server.sftp(f"'reput film /upload/{name}' '{last}'")])
    assert resumed.wait(PATIENCE) == 0
    daemon.wait("film")
    assert daemon.trace() == [entry(b"", "other"), entry(content, "film")]


def test_the_how_to_does_what_it_says(make_box, bundle):
    box = make_box().install(bundle)
    (config, job), (directories, trial) = manual.blocks(HOW_TO, "toml"), manual.blocks(HOW_TO, "sh")
    sudo = 'sudo() { if [ "$1" = -u ]; then runuser -u "$2" -- "${@:3}"; else "$@"; fi; }'
    box.run(f"useradd scanner; {sudo}\n{directories}")
    box.run("cat >> /etc/spoold.toml", input=config + job)
    box.run("runuser -u scanner -- sh -c 'echo a, > /srv/upload/cut-off.csv'")
    assert "/srv/upload/.done/march/sales.csv" in box.run(f"{sudo}\n{trial}")
    assert box.run("zcat /srv/out/1-sales.csv.gz; stat -c %U /srv/out/*") == "a,b\nbackup\n"
    assert "marker is not there" in box.run("spoold status --json; ls /srv/upload/cut-off.csv")
