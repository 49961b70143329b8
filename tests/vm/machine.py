"""An emulated Debian with a kernel of its own. It has no network but loopback."""

import json
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from tests.rigs.booting import Booted
from tests.vm import image

PATIENCE = 300  # emulation is 10 to 30 times slower than the host


class Machine(Booted):
    """One QEMU process at a time, on a copy of the image's disk that lasts across reboots.

    Scripts reach agent.py through a serial port. The files in `shown` appear in /mnt.
    """

    def __init__(self, arch, *shown):
        self._arch = arch
        self._image = image.find(arch)
        self._directory = Path(tempfile.mkdtemp(prefix="run-", dir=image.HOME))
        self._shown = [Path(__file__).with_name("agent.py"), *shown]
        self._console = self._directory / "console"
        self._qemu = self._port = None

    def __exit__(self, *_):
        self._switch_off()
        shutil.rmtree(self._directory)

    def run(self, script, status=0, seconds=PATIENCE):
        """Run bash as root, and return all its output. It must exit with `status`, if given."""
        self._send(script, seconds)
        actual, output = self._receive()
        assert status in (None, actual), f"status {actual} from:\n{script}\n{output}"
        return output

    def write(self, path, text):
        self.run(f"cat >{path} <<'END-OF-FILE'\n{text}\nEND-OF-FILE")

    def until(self, script):
        """Wait until a script succeeds. It is tried seldom, so as to leave the machine its CPU."""
        deadline = time.monotonic() + PATIENCE
        while not self.run(f"if {script}; then echo yes; fi", status=None).endswith("yes\n"):
            assert time.monotonic() < deadline, f"gave up waiting for: {script}"
            time.sleep(1)

    def reboot(self):
        self._send("systemctl reboot", PATIENCE)
        self._qemu.wait(PATIENCE)
        self._switch_off()
        self._switch_on()

    def cut_power(self):
        """Boot again, having lost all that the kernel had not yet written to its disk."""
        self._switch_off()
        self._switch_on()

    def _boot(self):
        subprocess.run(["cp", "--sparse=always", self._image / "disk", self._directory], check=True)
        (self._directory / "shown").mkdir()
        for path in self._shown:
            shutil.copy(path, self._directory / "shown")
        self._switch_on()

    def _switch_on(self):
        ours, theirs = socket.socketpair()
        shared = f"local,path={self._directory}/shown,mount_tag=shared,security_model=none"
        command = image.emulator(self._arch, self._image, self._directory / "disk", self._console)
        command += ["-virtfs", f"{shared},readonly=on", "-device", "virtio-serial-pci"]
        command += ["-chardev", f"socket,id=agent,fd={theirs.fileno()}"]
        command += ["-device", "virtserialport,chardev=agent"]
        with ours, theirs:
            self._qemu = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )
            ours.settimeout(2 * PATIENCE)
            self._port = ours.makefile("rw")
        assert self._receive() == "ready"
        self.until("[[ $(systemctl is-system-running --wait) =~ running|degraded ]]")

    def _switch_off(self):
        if self._qemu:
            self._qemu.kill()
            self._qemu.wait()
            self._port.close()

    def _send(self, script, seconds):
        print(json.dumps([script, seconds]), file=self._port, flush=True)

    def _receive(self):
        line = self._port.readline()
        assert line, f"the machine has stopped:\n{self._console.read_text(errors='replace')}"
        return json.loads(line)
