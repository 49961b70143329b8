"""The disk, kernel and initramfs of an emulated Debian machine, built once and then cached.

An image for the host's architecture is installed by mmdebstrap alone. For another one,
mmdebstrap only extracts the packages, and the machine installs them itself in one extra boot.
That is slower than qemu-user, but registers nothing with the host's kernel.
"""

import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

from filelock import FileLock

TOOLS = ("mmdebstrap", "mke2fs", "depmod", "modprobe", "cpio")
EMULATORS = {
    "amd64": ["qemu-system-x86_64", "-machine", "q35", "-cpu", "qemu64"],
    "arm64": ["qemu-system-aarch64", "-machine", "virt", "-cpu", "cortex-a72"],
}
HOME = Path("/var/tmp/spoold-vm")

_CONSOLES = {"amd64": "ttyS0", "arm64": "ttyAMA0"}
_PACKAGES = (
    "usr-is-merged,mawk,systemd,systemd-sysv,dbus,kmod,busybox-static,python3,procps,"
    "iproute2,cron,nfs-kernel-server,samba,smbclient,cifs-utils"
)
_BOOT_MODULES = "crc32c_generic ext4 virtio_pci virtio_blk virtio_console 9pnet_virtio 9p"
# These would only make a boot longer. With no udev, the serial getty would wait for its device.
_MASKED = """
nmbd.service samba-ad-dc.service nfs-blkmap.service e2scrub_reap.service timers.target getty.target
modprobe@.service kmod-static-nodes.service dev-hugepages.mount dev-mqueue.mount
sys-kernel-debug.mount sys-kernel-tracing.mount
"""

_SETUP_HOOK = 'cd "$1"; for d in bin sbin lib lib64; do mkdir -p usr/$d; ln -s usr/$d $d; done'
# The kernel's package is not installed, which spares the building of a general initramfs.
_EXTRACT_HOOK = """set -e
export APT_CONFIG=$MMDEBSTRAP_APT_CONFIG
cd "$1/.."
apt-get download "$(apt-cache depends linux-image-{arch} | sed -n 's/^ *Depends: //p')"
mkdir packages && cp "$1"/var/cache/apt/archives/*.deb packages"""
_INIT = """#!/busybox sh
/busybox mount -t devtmpfs dev /dev
for module in /modules/*; do /busybox insmod "$module"; done
until [ -e /dev/vda ]; do /busybox sleep 0.1; done
/busybox mount -t ext4 /dev/vda /root
/busybox mount --move /dev /root/dev
[ -e /root/install ] && exec /busybox switch_root /root /install
exec /busybox switch_root /root /sbin/init
"""
_INSTALL = """#!/bin/sh -e
export PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive
mount -t proc proc /proc
printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d
chmod +x /usr/sbin/policy-rc.d
ln -s mawk /usr/bin/awk
cd /packages
dpkg="dpkg --force-depends --force-unsafe-io --force-confnew"
$dpkg --install base-passwd_*
$dpkg --install base-files_* dpkg_* libc6_* perl-base_* mawk_* debconf_*
$dpkg --unpack --skip-same-version ./*.deb
$dpkg --configure --pending
cd /
rm -r /packages /install /usr/sbin/policy-rc.d
sync
echo The packages are installed.
busybox reboot -f
"""
_FILES = {
    "etc/hostname": "vm\n",
    "etc/hosts": "127.0.0.1 localhost vm\n",
    "etc/fstab": "/dev/vda / ext4 defaults 0 0\n",
    "etc/systemd/system/agent.service": """
[Unit]
DefaultDependencies=no
[Service]
ExecStartPre=-mount -t 9p -o ro,trans=virtio,msize=512000 shared /mnt
ExecStart=python3 -IS /mnt/agent.py
""",
    "etc/systemd/system/sysinit.target.d/agent.conf": "[Unit]\nWants=agent.service\n",
}


def host_architecture():
    return _output("dpkg", "--print-architecture").strip()


def find(arch):
    """Return the directory that holds `disk`, `kernel` and `initrd`, and build it if need be."""
    HOME.mkdir(mode=0o700, exist_ok=True)
    recipe = repr([_PACKAGES, _BOOT_MODULES, _INIT, _FILES])
    image = HOME / f"bookworm-{arch}-{zlib.crc32(recipe.encode()):08x}"
    with FileLock(f"{image}.lock"):
        if not image.exists():
            draft = Path(tempfile.mkdtemp(prefix="draft-", dir=HOME))
            print(f"Building an image in {draft}. It takes some minutes.", file=sys.stderr)
            _build(arch, draft)
            draft.rename(image)
    return image


def emulator(arch, image, disk, console):
    """Return the command that boots `disk`. The machine has no network card."""
    masks = " ".join(f"systemd.mask={name}" for name in _MASKED.split())
    return [
        *EMULATORS[arch],
        *("-m", "2G", "-smp", "2", "-nodefaults", "-display", "none", "-nic", "none", "-no-reboot"),
        *("-kernel", image / "kernel", "-initrd", image / "initrd", "-serial", f"file:{console}"),
        *("-append", f"console={_CONSOLES[arch]} quiet panic=-1 mitigations=off {masks}"),
        *("-drive", f"file={disk},format=raw,if=virtio,cache=unsafe"),
    ]


def _build(arch, draft):
    root, is_foreign = draft / "root", arch != host_architecture()
    _bootstrap(arch, root, "extract" if is_foreign else "minbase")
    _add_kernel(draft, root)
    for name, text in _FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    if is_foreign:
        (draft / "packages").rename(root / "packages")
        (root / "install").write_text(_INSTALL)
        (root / "install").chmod(0o755)
    _output("mke2fs", "-q", "-t", "ext4", "-d", root, draft / "disk", "3G")
    _output("rm", "-rf", "--one-file-system", root, draft / "packages")
    if is_foreign:
        console = draft / "console"
        _output(*emulator(arch, draft, draft / "disk", console))
        assert b"The packages are installed." in console.read_bytes(), f"see {console}"


def _bootstrap(arch, root, variant):
    lists = [Path("/etc/apt/sources.list"), *sorted(Path("/etc/apt/sources.list.d").glob("*"))]
    sources = next(path for path in lists if path.exists() and path.stat().st_size)
    _output(
        *("mmdebstrap", "--quiet", f"--variant={variant}", f"--architectures={arch}"),
        *("--include=?essential", f"--include={_PACKAGES}"),
        f"--setup-hook={_SETUP_HOOK}",
        f"--extract-hook={_EXTRACT_HOOK.format(arch=arch)}",
        *("bookworm", root, "-"),
        input=sources.read_text(),
    )


def _add_kernel(draft, root):
    """Give `root` the kernel's modules, and make an initramfs with those that a boot needs."""
    [package] = draft.glob("linux-image-*.deb")
    unpacked, initrd = draft / "linux", draft / "initramfs"
    _output("dpkg-deb", "--extract", package, unpacked)
    [kernel] = unpacked.glob("boot/vmlinuz-*")
    [modules] = unpacked.glob("lib/modules/*")
    kernel.rename(draft / "kernel")
    (root / "usr/lib/modules").mkdir(exist_ok=True)
    modules.rename(root / "usr/lib/modules" / modules.name)
    _output("depmod", "--basedir", root, modules.name)

    for name in ("dev", "root", "modules"):
        (initrd / name).mkdir(parents=True)
    query = ["modprobe", "--dirname", root, "--set-version", modules.name, "--show-depends"]
    words = _output(*query, "--all", *_BOOT_MODULES.split()).split()
    in_order = dict.fromkeys(word for word in words if word.endswith(".ko"))
    for number, module in enumerate(in_order):
        shutil.copy(module, initrd / f"modules/{number:02}.ko")
    shutil.copy(root / "bin/busybox", initrd)
    (initrd / "init").write_text(_INIT)
    (initrd / "init").chmod(0o755)
    _output("sh", "-c", "find . | cpio --quiet --create --format=newc >../initrd", cwd=initrd)
    _output("rm", "-r", package, unpacked, initrd)


def _output(*command, **options):
    options = {"input": "", "stdout": subprocess.PIPE, "text": True, **options}
    return subprocess.run(["nice", *command], check=True, **options).stdout
