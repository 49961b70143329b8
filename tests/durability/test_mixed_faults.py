"""Faults at random among three busy queues: one fault stops one thing."""

import os
import random
import shutil
import signal
from collections import Counter
from contextlib import ExitStack, contextmanager
from itertools import count

import pytest

from spoold import Client
from spoold.protocol.queries import Status
from tests.rigs import processes
from tests.rigs.waiting import until

pytestmark = [pytest.mark.root, pytest.mark.rig]

SEED = int(os.environ.get("SEED", "13"))
UNTOUCHED, OTHERS = "calm", ("one", "two")
TASKS_AT_A_TIME = 8


class Host:
    """A daemon with its state on a small disk, and the work that it has been given."""

    def __init__(self, daemon, chance):
        self.daemon, self.chance = daemon, chance
        self.tables = {name: f"[queues.{name}]" for name in (UNTOUCHED, *OTHERS)}
        self.given = {name: [] for name in self.tables}
        self._numbers = count()
        daemon.start(self.config())

    def config(self):
        return "\n".join(["slots = 2", "settle = 0.01", *self.tables.values()])

    def restart(self):
        self.daemon.configure(self.config())
        self.daemon.restart(self.chance.choice([signal.SIGUSR2, signal.SIGKILL]))

    def name(self, prefix):
        return f"{prefix}-{next(self._numbers)}"

    def give_work(self, queue):
        with Client(root=self.daemon.root) as spool:
            for _ in range(TASKS_AT_A_TIME):
                self.given[queue].append(name := self.name(queue))
                script = self.daemon.traced(name, f"echo {name}; sleep {self.chance.random() / 5}")
                if self.chance.random() < 0.5:
                    self.daemon.drop(f"{name}.sh", script, queue)
                else:
                    spool.submit(["sh", "-c", script], queue=queue, name=name)

    def until_done(self, queue):
        self.daemon.until_marked(*(f"-{name}" for name in self.given[queue]))

    def troubles(self):
        return " ".join(self.daemon.ask(Status())["troubles"])

    @contextmanager
    def victim(self, queue, before, after):
        """Run a task that is cancelled in the end, and give the process id of its runner."""
        path = self.daemon.scratch / (name := self.name("victim"))
        script = f"{before}; echo $PPID > {path}; {after}"
        task = self.daemon.submit(script, "--queue", queue, "--name", name, "--kill-after", 0.2)
        yield int(until(lambda: path.exists() and path.read_text()))
        self.daemon.run("cancel", task)
        self.daemon.wait(task, status=1)

    @contextmanager
    def table(self, queue, text):
        """Restart with another table for a queue, and in the end put the old one back."""
        self.tables[queue] = text
        self.restart()
        yield
        self.tables[queue] = f"[queues.{queue}]"
        self.daemon.reload(self.config())


# The faults of one queue. Each lasts while its block does.


@contextmanager
def open_spool(host, queue):
    spool = host.daemon.root / "spool.d" / queue
    mode = spool.stat().st_mode
    spool.chmod(0o777)
    host.restart()
    until(lambda: queue in host.troubles())
    yield
    spool.chmod(mode)


@contextmanager
def missing_user(host, queue):
    with host.table(queue, f'[queues.{queue}]\nuser = "nobody-by-this-name"'):
        until(lambda: "nobody-by-this-name" in host.troubles())
        yield


def renamed_queue(host, queue):
    return host.table(queue, f"[queues.{queue}-renamed]")


def endless_output(host, queue):
    return host.victim(queue, "yes | head -c 80M", "while seq 100000; do sleep 0.01; done")


@contextmanager
def stopped_runner(host, queue):
    with host.victim(queue, ":", "exec sleep 600") as runner:
        os.kill(runner, signal.SIGSTOP)
        yield


@contextmanager
def suspended_borrower(host, queue):
    daemon, name = host.daemon, host.name("victim")
    (daemon.scratch / name).write_text("a b")
    job = f"{daemon.mark(f'{name}$0')}; {daemon.gate(f'{name}-gate')}"
    borrower = daemon.begin("xargs", "--queue", queue, "-a", name, "-n1", "-P2", "sh", "-c", job)
    daemon.until_marked(f"{name}a", f"{name}b")
    borrower.send_signal(signal.SIGSTOP)
    until(lambda: processes.stat(borrower.pid)[0] == "T")
    daemon.open(f"{name}-gate")
    yield
    host.give_work(queue)
    host.until_done(queue)
    borrower.kill()


# The faults of the whole daemon, which pass at once.


def removed_socket(host):
    shutil.rmtree(host.daemon.root / "run")
    until(lambda: os.path.exists(host.daemon.paths.socket))


def state_away_for_a_moment(host):
    """No task may be starting just then: its shell would not find its copy, and it would fail."""
    daemon, link = host.daemon, host.daemon.state
    daemon.run("pause")
    running = {task["name"].removesuffix(".sh") for task in daemon.tasks("--state", "running")}
    daemon.until_marked(*(f"+{name}" for name in running if not name.startswith("victim")))
    away = link.rename(link.with_name("away"))
    daemon.run("submit", "--", "sh", "-c", daemon.mark("+refused"), status=1)
    away.rename(link)
    daemon.run("resume")


QUEUE_FAULTS = [
    open_spool,
    missing_user,
    renamed_queue,
    endless_output,
    stopped_runner,
    suspended_borrower,
]
DAEMON_FAULTS = [removed_socket, state_away_for_a_moment, Host.restart]


def test_the_untouched_queue_finishes_and_no_task_is_lost_or_run_twice(daemon, make_disk):
    make_disk(megabytes=48).hold(daemon.state)
    chance = random.Random(SEED)
    host = Host(daemon, chance)
    faults = chance.sample(QUEUE_FAULTS, len(QUEUE_FAULTS))
    for daemon_fault in chance.sample(DAEMON_FAULTS, len(DAEMON_FAULTS)):
        for queue in host.given:
            host.give_work(queue)
        with ExitStack() as lasting:
            for queue in chance.sample(OTHERS, len(OTHERS)):
                lasting.enter_context(faults.pop()(host, queue))
                host.give_work(UNTOUCHED)
            daemon_fault(host)
            host.give_work(UNTOUCHED)
            host.until_done(UNTOUCHED)
        until(lambda: not host.troubles())

    given = [name for names in host.given.values() for name in names]
    daemon.wait(status=1)
    assert Counter(daemon.started()) == Counter(given)
    ours = [task for task in daemon.tasks() if task["name"].removesuffix(".sh") in given]
    assert [(task["state"], task["attempts"]) for task in ours] == [("succeeded", 1)] * len(given)
