"""A real Slurm cluster of two nodes, on the loopback of a network namespace of its own.

Each node has its own process ids and mounts too, so that it can die whole, as a machine does.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.rigs import processes
from tests.rigs.booting import Booted
from tests.rigs.waiting import PATIENCE, until

TOOLS = ("slurmctld", "slurmd", "sbatch", "munged", "mungekey", "ip", "unshare", "nsenter")
ACCOUNTING_TOOLS = ("slurmdbd", "mariadbd")
NODES = ("n1", "n2")

_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
_CONFIG = """\
ClusterName=test
SlurmctldHost=localhost
AuthInfo=socket={root}/munge.sock
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/%n
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/%n.pid
MailProg=/bin/true
NodeName=n1 NodeHostname=localhost Port=17001 CPUs={cpus} RealMemory=1000
NodeName=n2 NodeHostname=localhost Port=17002 CPUs={cpus} RealMemory=1000
PartitionName=main Nodes=ALL Default=YES
PartitionName=second Nodes=n2
PartitionName=closed Nodes=ALL State=DOWN
"""
_ACCOUNTING = """\
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=localhost
AccountingStoragePass={root}/munge.sock
AccountingStorageEnforce=limits
"""
_SLURMDBD = """\
AuthInfo=socket={root}/munge.sock
DbdHost=localhost
PidFile={root}/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageHost=127.0.0.1
StorageUser=root
"""


def is_tidy(daemon):
    """Tell whether a daemon has cleared away the files of all its jobs."""
    return not [*daemon.state.glob("slurm/*"), *daemon.state.glob("handles/slurm-*")]


def intercept(daemon, command, script):
    """Put a script before one of Slurm's commands. In it, `real` does what the daemon asked."""
    path = daemon.root / "bin" / command
    path.parent.mkdir(exist_ok=True)
    real = f'argv=("$@"); real() {{ {shutil.which(command)} "${{argv[@]}}"; }}'
    path.write_text(f"#!/bin/bash\n{real}\n{script}\n")
    path.chmod(0o755)
    daemon.env["PATH"] = f"{path.parent}:{daemon.env['PATH']}"


class Cluster(Booted):
    def __init__(self, *settings, cpus=2, accounting=False):
        """`settings` are further lines for slurm.conf, and `cpus` are those of each node.

        `accounting` adds slurmdbd and its database, which limits and --clusters need.
        """
        self._has_accounting = accounting
        self.root = Path(tempfile.mkdtemp(prefix="spoold-slurm-")).resolve()
        self.root.chmod(0o755)
        self.unshared = self.root / "unshared"  # the nodes see an empty directory here
        self.unshared.mkdir(0o755)
        config = self.root / "slurm.conf"
        text = (_CONFIG + _ACCOUNTING * accounting).format(root=self.root, cpus=cpus)
        config.write_text(text + "\n".join([*settings, ""]))
        config.chmod(0o644)
        self.env = {"SLURM_CONF": str(config)}
        self.enter = []  # the command that runs another on the cluster's network
        self._running = {}

    def __exit__(self, *_):
        for name in reversed([*self._running]):
            self.kill(name)
        shutil.rmtree(self.root)

    def run(self, *command, check=True):
        options = {"env": self.env | {"PATH": _PATH}, "cwd": self.root, "timeout": PATIENCE}
        command = [*self.enter, *map(str, command)]
        done = subprocess.run(command, capture_output=True, text=True, **options)
        assert not (check and done.returncode), done
        return done.stdout

    def admit(self, daemon):
        """Have a daemon, and its commands, use this cluster."""
        daemon.env |= self.env
        daemon.command = [*self.enter, daemon.command[-1]]

    def jobs(self, field="%i", states="pending,running"):
        return self.run("squeue", "--noheader", f"--states={states}", f"--format={field}").split()

    def start_controller(self, *flags):
        self._start("controller", "slurmctld", "-D", *flags)
        until(lambda: "is UP" in self.run("scontrol", "ping", check=False))

    def stop_controller(self):
        """Stop the controller in good order, so that it saves its state."""
        self.signal("controller", signal.SIGTERM)
        self._running.pop("controller").wait(PATIENCE)

    def signal(self, name, number):
        self._running[name].send_signal(number)

    def kill(self, name):
        """Kill the controller, or a node with all that runs on it."""
        process = self._running.pop(name)
        parent = [str(process.pid)]
        children = [pid for pid in processes.every_pid() if processes.stat(pid)[1:2] == parent]
        process.kill()
        process.wait(PATIENCE)
        if name in NODES:  # a namespace's first process is the last of it to go
            until(lambda: not any(map(processes.is_alive, children)))

    def _boot(self):
        holder = self._start("network", "unshare", "--net", "sleep", "infinity")
        network = f"/proc/{holder.pid}/ns/net"
        until(lambda: os.readlink(network) != os.readlink("/proc/self/ns/net"))
        self.enter = [shutil.which("nsenter", path=_PATH), f"--net={network}"]
        self.run("ip", "link", "set", "lo", "up")
        self.run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # or no name resolves
        self.run("mungekey", "--create", f"--keyfile={self.root}/munge.key")
        files = [f"--{kind}-file={self.root}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self._start("munge", "munged", "--foreground", f"--socket={self.root}/munge.sock", *files)
        until((self.root / "munge.sock").exists)
        if self._has_accounting:
            self._start_accounting()
        self.start_controller()
        machine = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-c"]
        for node in NODES:
            boot = f"mount -t tmpfs none {self.unshared}; slurmd -D -N {node} & wait"
            self._start(node, *machine, boot)
        states = ["sinfo", "--noheader", "--Node", "--partition=main", "--format=%T"]
        until(lambda: self.run(*states).split() == ["idle"] * len(NODES))

    def _start_accounting(self):
        (self.root / "database").mkdir()
        files = [f"--datadir={self.root}/database", f"--socket={self.root}/database.sock"]
        quick = ["--skip-grant-tables", "--debug-no-sync", "--innodb-log-file-size=8M"]
        self._start("database", "mariadbd", "--no-defaults", "--user=root", *files, *quick)
        until((self.root / "database.sock").exists)
        (self.root / "slurmdbd.conf").write_text(_SLURMDBD.format(root=self.root))
        (self.root / "slurmdbd.conf").chmod(0o600)
        self._start("slurmdbd", "slurmdbd", "-D")
        until(lambda: "Cluster" in self.run("sacctmgr", "list", "cluster", check=False))
        self.run("sacctmgr", "--immediate", "add", "cluster", "test")

    def _start(self, name, *command):
        with open(self.root / f"{name}.log", "ab") as log:
            self._running[name] = subprocess.Popen(
                [*self.enter, *command],
                env=self.env | {"PATH": _PATH},
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self._running[name]
