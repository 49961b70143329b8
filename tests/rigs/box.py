"""A throw-away Debian whose PID 1 is a real systemd. It has no network but loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from tests.rigs import bundle as bundles
from tests.rigs import processes
from tests.rigs.booting import Booted
from tests.rigs.manual import PROJECT
from tests.rigs.waiting import PATIENCE, until

TOOLS = ("mmdebstrap", "systemd-nspawn", "nsenter")

_PACKAGES = (
    "systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,python3,python3-venv,procps,cron"
)
_HOME = Path("/var/tmp/spoold-box")
_ENVIRONMENT = ["HOME=/root", "LANG=C.UTF-8", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
_IS_UP = "[[ $(systemctl is-system-running 2>&1) =~ ^(running|degraded)$ ]]"


def _image(suite, extra):
    """Return a root file system. It is built once, from the machine's own package sources."""
    _HOME.mkdir(mode=0o700, exist_ok=True)
    packages = ",".join([_PACKAGES, *sorted(extra)])
    image = _HOME / f"{suite}-{zlib.crc32(packages.encode()):08x}"
    with FileLock(f"{image}.lock"):
        if not image.exists():
            lists = [
                Path("/etc/apt/sources.list"),
                *sorted(Path("/etc/apt/sources.list.d").glob("*")),
            ]
            sources = next(path for path in lists if path.exists() and path.stat().st_size)
            draft = Path(tempfile.mkdtemp(dir=_HOME))
            build = ["mmdebstrap", "--quiet", "--variant=minbase", f"--include={packages}"]
            listed = sources.read_text().replace("bookworm", suite)
            subprocess.run([*build, suite, draft, "-"], input=listed, text=True, check=True)
            draft.chmod(0o755)
            draft.rename(image)
    return image


class Box(Booted):
    def __init__(self, *shown, suite="bookworm", packages=(), calls=()):
        """Each directory in `shown` appears inside, read-only, at the same path."""
        image = _image(suite, packages)
        self.root = Path(tempfile.mkdtemp(prefix="run-", dir=_HOME))
        self._image = image
        self._layers = self.root.with_suffix(".usr")
        self._shown = shown
        self._calls = calls  # system calls that nspawn is to allow beyond its usual ones
        self._nspawn = self._init = None
        # Without a systemd on the host, nspawn takes over the cgroup that it starts in.
        trees = map(Path, ("/sys/fs/cgroup/systemd", "/sys/fs/cgroup/unified", "/sys/fs/cgroup"))
        self._leaves = [
            t / f"spoold-{self.root.name}" for t in trees if (t / "cgroup.procs").exists()
        ]

    def __exit__(self, *_):
        self._halt()
        if (self.root / "usr").is_mount():
            subprocess.run(["umount", "--lazy", self.root / "usr"], check=True)
        subprocess.run(["rm", "-rf", "--one-file-system", self.root, self._layers], check=True)

    def install(self, bundle):
        """Put the bundle's commands, the units and the config where the package would. Start it."""
        bundles.copy(bundle, self.root)
        for unit in (PROJECT / "systemd").glob("*.service"):
            shutil.copy(unit, self.path("/etc/systemd/system"))
        shutil.copyfile(PROJECT / "etc/spoold.toml", self.path("/etc/spoold.toml"))
        self.run("groupadd --system spoold; systemctl enable --now spoold")
        return self

    def path(self, inside):
        """Return the host's path of a file. /run and /tmp are the box's own, and have none."""
        return self.root / str(inside).lstrip("/")

    def run(self, script, status=0, **options):
        """Run bash as root, and return all its output. It must exit with `status`, if given."""
        enter = ["nsenter", "-t", str(self._init), "-a", "env", "-i", *_ENVIRONMENT]
        done = subprocess.run(
            [*enter, "bash", "-eo", "pipefail", "-c", script],
            **{"input": "", "timeout": 2 * PATIENCE, **options},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert status in (None, done.returncode), (script, done.returncode, done.stdout)
        return done.stdout

    def until(self, script):
        until(lambda: self.run(f"if {script}; then echo yes; fi", status=None).endswith("yes\n"))

    def reboot(self, wait=True):
        """Shut down in good order, and boot from the same disk. `wait` is for the boot's end."""
        self.run("systemctl poweroff", status=None)
        self._nspawn.wait(2 * PATIENCE)
        self._halt()
        self._start()
        self.until(_IS_UP if wait else "systemctl -q is-active basic.target")

    def _boot(self):
        self._make_disk()
        self._start()
        self.until(_IS_UP)

    def _make_disk(self):
        """Copy the image, but for /usr, which is most of it and gets an overlay where one works."""
        rest = [path for path in self._image.iterdir() if path.name != "usr"]
        subprocess.run(["cp", "-a", *rest, self.root], check=True)
        self.root.chmod(0o755)
        lower, upper, work = self._image / "usr", self._layers / "upper", self._layers / "work"
        for directory in (self.root / "usr", upper, work):
            directory.mkdir(parents=True)
        layers = f"lowerdir={lower},upperdir={upper},workdir={work},volatile"
        if subprocess.run(
            ["mount", "-t", "overlay", "-o", layers, "box", self.root / "usr"]
        ).returncode:
            subprocess.run(["cp", "-a", lower, self.root], check=True)

    def _start(self):
        for leaf in self._leaves:
            leaf.mkdir()
        move = "".join(f"echo $$ > {leaf}/cgroup.procs; " for leaf in self._leaves)
        command = ["systemd-nspawn", "--quiet", "--boot", f"--directory={self.root}"]
        command += [f"--machine=box-{os.getpid()}-{id(self)}", "--register=no", "--keep-unit"]
        command += ["--private-network", "--link-journal=no", "--console=passive"]
        command += [f"--bind-ro={directory}" for directory in self._shown]
        command += [f"--system-call-filter={call}" for call in self._calls]
        self._nspawn = subprocess.Popen(
            ["sh", "-c", f'{move}exec "$@"', "sh", *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        self._init = until(self._find_init)

    def _find_init(self):
        assert self._nspawn.poll() is None, "systemd-nspawn has exited"
        parent = [str(self._nspawn.pid)]
        children = (pid for pid in processes.every_pid() if processes.stat(pid)[1:2] == parent)
        return next((pid for pid in children if processes.name(pid) == "systemd"), None)

    def _halt(self):
        if self._nspawn and self._nspawn.poll() is None:
            with suppress(ProcessLookupError):  # the box's PID 1 takes all the rest with it
                os.kill(self._init or self._nspawn.pid, signal.SIGKILL)
            self._nspawn.wait(PATIENCE)
        self._init = None
        for leaf in filter(Path.exists, self._leaves):
            for directory, _, _ in os.walk(leaf, topdown=False):
                os.rmdir(directory)
