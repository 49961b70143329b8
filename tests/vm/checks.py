"""The Debian package on Debian's own kernel: `make vm [ARCH=amd64|arm64] [DEB=FILE]`.

This file's name keeps it out of `make test`. Its tests share one machine, and run in the order in
which they stand. All writes that need a minute to settle begin as soon as the machine is up, so
that those minutes pass together, and while the first tests run.
"""

import json
import os
import subprocess
from typing import NamedTuple

import pytest

from tests.rigs import manual, needs
from tests.rigs.confinement import BEFORE_PROBE, HOW_TO, PROBE, PROBED, hardened
from tests.rigs.manual import PROJECT
from tests.vm import image
from tests.vm.machine import Machine

pytestmark = pytest.mark.timeout(0)  # an image may have to be built; each step has its own limit

SERVERS = r"""
printf '#!/bin/sh\n{ echo "$*"; cat; } >>/var/tmp/mail\n' >/usr/sbin/sendmail
chmod +x /usr/sbin/sendmail
mkdir -p /etc/spoold.toml.d /var/tmp/marks /net/{nfs3,nfs4,smb,shared}
mkdir -p /srv/{nfs3,nfs4,smb,shared}/{scripts,data}
chmod 700 /srv/*/scripts

cat >/etc/samba/smb.conf <<END
[global]
map to guest = bad user
load printers = no
guest ok = yes
force user = root
read only = no
kernel oplocks = yes
[smb]
path = /srv/smb
[shared]
path = /srv/shared
END
printf '/srv/%s localhost(rw,no_root_squash,no_subtree_check)\n' nfs3 nfs4 >/etc/exports
printf '[nfsd]\ngrace-time = 10\n' >/etc/nfs.conf
exportfs -r
smbcontrol smbd reload-config

mount -t nfs -o vers=3 localhost:/srv/nfs3 /net/nfs3
mount -t nfs -o vers=4 localhost:/srv/nfs4 /net/nfs4
for share in smb shared; do
    mount -t cifs -o guest,dir_mode=0700,file_mode=0600 //127.0.0.1/$share /net/$share
done
"""
# Where the daemon finds each pair of spools. Those of `shared` are local, and Samba serves them.
SPOOLS = {"nfs3": "/net/nfs3", "nfs4": "/net/nfs4", "smb": "/net/smb", "shared": "/srv/shared"}
# A handler that runs its file, so that scripts and data files leave the same marks.
QUEUES = """
[queues.{name}-scripts]
spool = "{path}/scripts"
mail_to = "{name}-scripts"
[queues.{name}-data]
spool = "{path}/data"
mail_to = "{name}-data"
handler = 'sh "$1"'
"""


class PausedWrite(NamedTuple):
    """A writer that pauses for 12 s between two lines, with its file open."""

    share: str
    kind: str  # scripts or data
    through: str  # net, the client's mount; or srv, which the client's kernel knows nothing of

    def __str__(self):
        return "-".join(self)

    def begin(self, machine):
        first, second = (f"echo '{mark(self, word)}'" for word in ("first", "second"))
        path = f"/{self.through}/{self.share}/{self.kind}/{self}.sh"
        # The sync sends the first line to the server, as a full cache would.
        machine.run(f"{{ {first}; sync {path}; sleep 12; {second}; }} >{path} &")


PAUSED_WRITES = [
    PausedWrite(share, kind, through)
    for share in SPOOLS
    for kind in ("scripts", "data")
    for through in ("net", "srv")
    if (share, through) != ("shared", "srv")
]


def mark(name, word):
    return f"echo {word} >>/var/tmp/marks/{name}"


def marks(machine, name):
    return machine.run(f"cat /var/tmp/marks/{name}").split()


def until_marked(machine, name, word):
    machine.until(f"grep -qsx {word} /var/tmp/marks/{name}")


def ask(machine, command):
    return json.loads(machine.run(f"spoold {command} --json"))


def states(machine, queue):
    return [(task["name"], task["state"]) for task in ask(machine, f"list --queue {queue}")]


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    if given := os.environ.get("DEB"):
        return given
    directory = tmp_path_factory.mktemp("deb")
    subprocess.run([PROJECT / "packaging/build-deb", directory], check=True)
    [package] = directory.iterdir()
    return package


@pytest.fixture(scope="module")
def bytecode(deb, tmp_path_factory):
    """An archive of what the package would spend minutes on compiling in the emulated machine."""
    directory = tmp_path_factory.mktemp("bytecode")
    script = """dpkg-deb --extract "$0" root; cd root
        /usr/bin/python3 -m compileall -q -p / usr/lib/spoold
        find usr -name '*.pyc' | tar --create --files-from - --file ../bytecode.tar"""
    subprocess.run(["sh", "-ec", script, os.path.abspath(deb)], cwd=directory, check=True)
    return directory / "bytecode.tar"


@pytest.fixture(scope="module")
def booted(deb, bytecode):
    arch = os.environ.get("ARCH") or image.host_architecture()
    assert arch in image.EMULATORS, f"ARCH must be {' or '.join(image.EMULATORS)}"
    needs.root()
    needs.tools(*image.TOOLS, image.EMULATORS[arch][0], remedy="see docs/architecture.md")
    with Machine(arch, deb, bytecode) as machine:
        machine.run(SERVERS)
        tables = [QUEUES.format(name=name, path=path) for name, path in SPOOLS.items()]
        machine.write("/etc/spoold.toml.d/shares.toml", "".join(tables))
        machine.write("/etc/spoold.toml.d/single.toml", "[queues.single]\nslots = 1")
        machine.run("tar --extract --file /mnt/bytecode.tar --directory /")
        machine.run("dpkg --install /mnt/*.deb; systemctl is-active spoold")
        for write in PAUSED_WRITES:
            write.begin(machine)
        machine.run("echo litter >/net/shared/data/Thumbs.db")
        yield machine


@pytest.fixture
def machine(booted):
    yield booted
    journal = booted.run("journalctl --boot --unit spoold --output short-monotonic --no-hostname")
    print(journal)  # pytest shows it if the test has failed
    assert "Traceback" not in journal and "a bug in" not in journal


def troubles_of(machine):
    """Leave out that PAM was too slow: on a busy host, the emulator is."""
    return [each for each in ask(machine, "status")["troubles"] if "asking PAM" not in each]


def test_each_of_forty_copies_to_one_name_runs_once(machine):
    machine.run(
        f"""for n in {{1..40}}; do echo "{mark("copies", "$n")}" >/tmp/task.sh
        cp /tmp/task.sh /var/spool/spoold/; done; spoold wait --queue default"""
    )
    assert sorted(map(int, marks(machine, "copies"))) == [*range(1, 41)]


def test_a_task_is_killed_when_it_passes_its_memory(machine):
    hog = (
        "spoold submit --wait --name hog --memory {} -- dd if=/dev/zero of=/dev/null bs=96M count=1"
    )
    machine.run(hog.format("200M"))
    machine.run(hog.format("48M"), status=None)
    task = ask(machine, "show hog")
    assert task["state"] == "failed" and "memory" in task["reason"]


def test_a_task_is_held_to_its_cpu(machine):
    """The kernel's count of throttled periods tells the limit from a machine that is just busy."""
    machine.write(
        "/tmp/spin.sh",
        """while ((SECONDS < 5)); do :; done
        cd /sys/fs/cgroup/$(cut -d: -f3 /proc/self/cgroup) && cat cpu.max cpu.stat""",
    )
    words = machine.run("spoold submit --wait --cpu 0.1 /tmp/spin.sh 2>/dev/null").split()
    figures = dict(zip(words[2::2], map(int, words[3::2]), strict=True))
    quota, period = map(int, words[:2])
    assert quota / period == 0.1 and figures["nr_throttled"] > 0
    assert figures["usage_usec"] < 1.5 * quota * figures["nr_periods"]


def test_each_of_ten_uploads_to_one_name_through_samba_runs_once(machine):
    puts = "; ".join(f"put /tmp/put{number} scripts/put.sh" for number in range(10))
    machine.run(
        f"""for n in {{0..9}}; do echo "{mark("puts", "$n")}" >/tmp/put$n; done
        smbclient --no-pass //127.0.0.1/shared --command '{puts}'
        spoold wait --queue shared-scripts"""
    )
    assert sorted(marks(machine, "puts")) == [*"0123456789"]


def test_a_file_on_which_samba_has_a_lease_can_be_read(machine):
    """It is a dotfile, since the daemon's own look at a drop would end the lease."""
    output = machine.run(
        """exec 3>/net/shared/scripts/.leased; echo text >&3
        grep -q "LEASE.*WRITE.*:$(stat --format=%i /srv/shared/scripts/.leased) " /proc/locks
        cat /srv/shared/scripts/.leased
        exec 3>&-; rm /srv/shared/scripts/.leased"""
    )
    assert output == "text\n"


@pytest.fixture(scope="module")
def settled(booted):
    """The records of all tasks, once no spool has a file left to take."""
    booted.run("spoold wait", status=None)
    return ask(booted, "list")


@pytest.mark.parametrize("write", PAUSED_WRITES, ids=str)
def test_a_writer_that_pauses_with_its_file_open_gives_one_whole_run(booted, settled, write):
    assert marks(booted, write) == ["first", "second"]
    assert [task["state"] for task in settled if task["name"] == f"{write}.sh"] == ["succeeded"]


def test_nothing_else_is_taken_from_a_share_and_nothing_is_left_in_it(machine, settled):
    expected = {"task.sh", "hog", "spin.sh", "put.sh"}
    assert {task["name"] for task in settled} <= expected | {f"{w}.sh" for w in PAUSED_WRITES}
    done = [f"/srv/{w.share}/data/.done/{w}.sh" for w in PAUSED_WRITES if w.kind == "data"]
    files = machine.run("find /srv -type f").split()
    assert sorted(files) == sorted([*done, "/srv/shared/data/Thumbs.db"])


def test_a_stopped_nfs_server_takes_only_its_own_queues_out_of_service(machine):
    queues = [f"nfs{version}-{kind}" for version in (3, 4) for kind in ("scripts", "data")]
    pid = machine.run("systemctl show --value --property=MainPID spoold")

    def others_are_served(word):
        machine.run(
            f"""echo '{mark("outage", word)}' >/var/spool/spoold/{word}.sh
            spoold wait {word}.sh; systemctl reload spoold""",
            seconds=120,
        )

    machine.run("systemctl stop nfs-server")
    try:
        others_are_served("early")
        for queue in queues:
            machine.until(f"grep -qs '^To: {queue}' /var/tmp/mail")
        others_are_served("late")
        troubles = troubles_of(machine)
        assert len(troubles) == len(queues), troubles
        assert all(any(queue in trouble for trouble in troubles) for queue in queues), troubles
        assert machine.run("systemctl show --value --property=MainPID spoold") == pid
        machine.run("systemctl restart spoold", seconds=120)
        others_are_served("restarted")
    finally:
        machine.run("systemctl start nfs-server")

    # These settle quickly, to spare the run another minute.
    machine.write(
        "/etc/spoold.toml.d/then.toml", "".join(f"queues.{q}.settle = 1\n" for q in queues)
    )
    machine.run("systemctl reload spoold")
    for queue in queues:
        machine.write(f"/srv/{queue.replace('-', '/')}/back.sh", mark("outage", queue))
    for queue in queues:
        until_marked(machine, "outage", queue)
    assert sorted(marks(machine, "outage")) == sorted(["early", "late", "restarted", *queues])
    assert troubles_of(machine) == []
    assert machine.run("grep -c '^To: nfs' /var/tmp/mail") == f"{len(queues)}\n"


@pytest.fixture(scope="module")
def without_shares(booted):
    """Leave no queue on a share, since a boot mounts none, and no server to make a boot longer."""
    booted.run(
        """rm -f /etc/spoold.toml.d/{shares,then}.toml; systemctl reload spoold
        umount --all --lazy --types nfs,nfs4,cifs
        rm /etc/systemd/system/multi-user.target.wants/{nfs-*,rpcbind*,smbd*}"""
    )


@pytest.fixture(scope="module")
def confined(booted, without_shares):
    """The hot folder of the how-to on confinement, with a limit on memory added to its list."""
    prepare = manual.blocks(HOW_TO, "sh")[0]
    booted.run(f'sudo() {{ "$@"; }}; {prepare}{BEFORE_PROBE}; mkdir /srv/probes')
    table = hardened("probes").replace("systemd = [", 'systemd = ["MemoryMax=48M",')
    booted.write("/etc/spoold.toml.d/probes.toml", table)
    booted.run("systemctl reload spoold")


def upload(machine, name, script):
    machine.write("/srv/probes/.new", script)
    machine.run(f"mv /srv/probes/.new /srv/probes/{name}")


def test_a_confined_handler_meets_each_limit_and_outlives_its_daemon(confined, machine):
    held = "touch /srv/signed/held; until [ -e /srv/signed/go ]; do sleep 1; done"
    upload(machine, "limits", f"{held}\n{PROBE}")
    machine.until("[ -e /srv/signed/held ]")
    pid = machine.run("systemctl show --value --property=MainPID spoold").strip()
    machine.run(f"kill -9 {pid}")
    machine.until(f"spoold status | grep 'is running' | grep -v 'process {pid})'")
    machine.run("touch /srv/signed/go; spoold wait limits")
    assert machine.run("spoold log limits") == PROBED


def test_a_confined_handler_is_killed_when_it_passes_the_memory_in_its_list(confined, machine):
    hog = "exec dd if=/dev/zero of=/dev/null bs={} count=1"
    upload(machine, "modest", hog.format("16M"))
    upload(machine, "greedy", hog.format("96M"))
    machine.run("spoold wait modest")
    machine.run("spoold wait greedy", status=1)
    task = ask(machine, "show greedy")
    assert task["signal"] == 9 and "memory" in task["reason"]


def test_nothing_of_a_confined_handler_outlives_a_runner_that_is_killed(confined, machine):
    upload(machine, "orphan", "(env -i setsid sleep 1h &); touch /srv/signed/orphan; sleep 1h")
    machine.until("[ -e /srv/signed/orphan ]")
    machine.run("kill -9 $(pgrep -x spoold-runner); spoold wait orphan", status=1)
    assert ask(machine, "show orphan")["state"] == "interrupted"
    machine.run("pgrep -u signer --runstates R,S,D", status=1)
    machine.until("""[ -z "$(systemctl list-units --all --no-legend 'spoold-task-*')" ]""")


def test_a_reboot_lets_the_running_task_end_and_keeps_the_queued_one(without_shares, machine):
    until_shutdown = "until [[ $(systemctl is-system-running) = stopping ]]; do sleep 1; done"
    running = [mark("reboot", "began"), until_shutdown, "sleep 5", mark("reboot", "ended")]
    machine.write("/var/spool/spoold.d/single/running.sh", "\n".join(running))
    until_marked(machine, "reboot", "began")
    boot_id = "$(cat /proc/sys/kernel/random/boot_id)"
    machine.write("/var/spool/spoold.d/single/queued.sh", mark("reboot", boot_id))
    machine.reboot()
    machine.run("spoold wait queued.sh")
    assert marks(machine, "reboot") == ["began", "ended", machine.run(f"echo {boot_id}").strip()]
    assert states(machine, "single") == [("running.sh", "succeeded"), ("queued.sh", "succeeded")]


def test_a_power_cut_interrupts_the_running_task_and_loses_no_accepted_one(without_shares, machine):
    machine.write("/var/spool/spoold.d/single/cut.sh", f"{mark('cut', 'began')}; sleep 1h")
    until_marked(machine, "cut", "began")
    machine.run("sync")
    machine.write("/var/spool/spoold.d/single/dropped.sh", mark("cut", "dropped"))
    machine.until("spoold list | grep dropped.sh")
    machine.run(
        f"""spoold submit --queue single --name submitted -- sh -c '{mark("cut", "submitted")}'
        echo unsynced >/var/tmp/unsynced"""
    )
    machine.cut_power()
    machine.run("test ! -s /var/tmp/unsynced; spoold wait dropped.sh submitted")
    assert marks(machine, "cut") == ["began", "dropped", "submitted"]
    assert states(machine, "single")[-3:] == [
        ("cut.sh", "interrupted"),
        ("dropped.sh", "succeeded"),
        ("submitted", "succeeded"),
    ]
    machine.until("grep -qs 'cut.sh.* interrupted' /var/tmp/mail")
