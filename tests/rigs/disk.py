"""Small disks of a test's own, to fill up or to cut the power to."""

import errno
import fcntl
import os
import shutil
import struct
import subprocess
import tempfile
from contextlib import suppress
from itertools import count
from pathlib import Path

from tests.rigs import needs

_SHUT_DOWN, _WITHOUT_FLUSHING = 0x8004587D, struct.pack("I", 2)


class Disk:
    """An ext4 image on a loop device."""

    def __init__(self, megabytes=24, options="defaults"):
        needs.root()
        needs.tools("mkfs.ext4", "mount")
        self._home = Path(tempfile.mkdtemp(prefix="spoold-disk-")).resolve()
        self._home.chmod(0o755)
        self._image = self._home / "image"
        self._options = f"loop,commit=600,{options}"  # nothing is synced unless someone asks
        self.path = self._home / "mount"
        self.path.mkdir()
        lean = ["-q", "-b", "4096", "-m", "0", "-N", "1024", "-E", "lazy_itable_init=0"]
        _run("mkfs.ext4", *lean, self._image, f"{megabytes}M")

    def __enter__(self):
        self._mount()
        return self

    def __exit__(self, *_):
        self._unmount()
        shutil.rmtree(self._home)

    def hold(self, link):
        """Make `link` lead to a new directory on this disk."""
        (self.path / link.name).mkdir(0o700)
        link.symlink_to(self.path / link.name)
        self.sync()

    def fill(self):
        """Use up every block and every inode."""
        ballast = self.path / "ballast"
        ballast.mkdir(exist_ok=True)
        with open(ballast / "blocks", "ab", buffering=0) as blocks:
            _until_full(lambda number: os.mknod(ballast / f"inode-{number}"))
            for length in (1 << 20, 4096):
                _until_full(lambda _: blocks.write(bytes(length)))  # noqa: B023
                os.fsync(blocks.fileno())  # which gives back what was reserved in excess
                _until_full(lambda _: blocks.write(bytes(length)))  # noqa: B023

    def make_room(self):
        shutil.rmtree(self.path / "ballast")
        self.sync()

    def sync(self):
        """Sync the file system, before which ext4 does not reuse freed blocks and inodes."""
        _run("sync", "--file-system", self.path)

    def cut_power(self):
        """Lose all that was not synced, and fail every later write."""
        fd = os.open(self.path, os.O_RDONLY)
        try:
            device = os.fstat(fd).st_dev
            backing = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/loop")
            assert (backing / "backing_file").read_text().strip() == str(self._image)
            fcntl.ioctl(fd, _SHUT_DOWN, _WITHOUT_FLUSHING)
        finally:
            os.close(fd)

    def power_on(self):
        """Mount a copy, since another test's mount namespace may keep the dead one alive."""
        self._unmount()
        _run("cp", "--sparse=always", self._image, self._home / "copy")
        (self._home / "copy").rename(self._image)
        self._mount()

    def _mount(self):
        _run("mount", "-t", "ext4", "-o", self._options, self._image, self.path)

    def _unmount(self):
        _run("umount", "--lazy", self.path)


def sync(path):
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def _until_full(grow):
    try:
        for number in count():
            with suppress(FileExistsError):
                grow(number)
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise


def _run(*command):
    path = f"{os.environ['PATH']}:/usr/sbin:/sbin"
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env={"PATH": path})
