"""Many tasks, while the daemon is killed at random: `python -m tests.soak [TASKS [KILLS [SEED]]]`.

A daemon that is always new cannot show a leak, so the last one is left to run a third of the tasks.
"""

import argparse
import os
import random
import re
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from spoold.errors import NoAnswer
from spoold.protocol.queries import Metrics
from spoold.protocol.submission import submit
from spoold.protocol.transport import Transport
from tests.rigs import processes
from tests.rigs.daemon import Daemon
from tests.rigs.users import submission
from tests.rigs.waiting import PATIENCE, until

SLOTS = 8
BACKLOG = 300
SAMPLES = 10
# SQLite's page cache and its log fill up early on, and a turn may hold a claim folder or a client.
SPARE_MEMORY, SPARE_DESCRIPTORS = 4 << 20, 10

_BYTES_A_TASK = 2 * len("+00000000\n")


class Planned(NamedTuple):
    word: str
    exit_code: int | None
    signal: int | None


class Sample(NamedTuple):
    memory: int
    descriptors: int


class Soak:
    def __init__(self, daemon, tasks, kills, seed):
        self.daemon = daemon
        self.accepted = {}  # by name
        self.unanswered = {}  # submits whose daemon died first: each may or may not be a task
        self.ways = Counter()
        self.samples = []
        self.complaints = []  # from the journal
        self.kills = 0
        self._tasks = tasks
        self._hot = daemon.root / "spool.d/hot"
        self._planned = 0
        self._random = random.Random(seed)
        self._kill_random = random.Random(seed)
        self._kill_at = sorted(self._kill_random.randrange(tasks * 2 // 3) for _ in range(kills))

    def run(self):
        # A handler's marks differ, since its queue's slots do not count towards the cap.
        marks = "; ".join(self.daemon.mark(f"{sign}$word") for sign in "@=")
        handler = f'read word status < "$1"; {marks}; exit $status'
        config = f"slots = {SLOTS}\nsettle = 0.02\nmail_to = ''\n"
        self.daemon.start(f"{config}[queues.hot]\nsettle = 0.02\nhandler = '{handler}'")
        with ThreadPoolExecutor() as pool:
            feeding = pool.submit(self._feed)
            self._kill()
            first = self._ended()
            for number in range(1, SAMPLES + 1):
                self._until_ended(first + (self._tasks - first) * number // (SAMPLES + 1))
                self.samples.append(self._sample())
            feeding.result()
        self.daemon.run("wait", status=None)
        self._read_journal()

    def faults(self):
        records = self.daemon.tasks()
        recorded = Counter(task["name"] for task in records)
        planned = self.accepted | self.unanswered
        runs = Counter(word[1:] for word in self.daemon.trace() if word[0] in "+@")
        places = {
            f"{'.failed' if task.exit_code else '.done'}/{name}"
            for name, task in planned.items()
            if name.endswith(".csv")
        }
        found = {str(p.relative_to(self._hot)) for p in self._hot.rglob("*") if p.is_file()}
        ran = {name for name, task in planned.items() if runs[task.word]}
        settled = self.samples[SAMPLES // 3]
        return {
            "lost": len((self.accepted.keys() | recorded.keys() | ran) - (ran & recorded.keys())),
            "accepted twice": sum(times > 1 for times in recorded.values()),
            "run twice": sum(times > 1 for times in runs.values()),
            "wrong results": sum(not _is_true(task, planned[task["name"]]) for task in records),
            "over the cap": max(self.daemon.peak() - SLOTS, 0),
            "errors in the journal": len(self.complaints),
            "files left in the spool": len(os.listdir(self.daemon.spool)),
            "data files out of place": len(places ^ found),
            "samples that show growth": sum(
                each.memory > settled.memory + SPARE_MEMORY
                or each.descriptors > settled.descriptors + SPARE_DESCRIPTORS
                for each in self.samples
            ),
        }

    def _feed(self):
        while (left := self._tasks - len(self.accepted)) > 0:
            self._until_ended(len(self.accepted) - BACKLOG)
            if self._random.random() < 0.15:
                self._upload()
                continue
            size = min(self._random.randint(2, 60), left) if self._random.random() < 0.02 else 0
            name = f"{self._planned}.{'tasks' if size else 'sh'}"
            plan, source = self._batch(name, size) if size else self._script(name)
            if dropped := self._random.random() < 0.5:
                self.daemon.drop(f".{name}", source).rename(self.daemon.spool / name)
            elif not self._submit(name, source, batch=bool(size)):
                self.unanswered |= plan
                continue
            self.accepted |= plan
            self.ways["in batches" if size else "dropped" if dropped else "submitted"] += len(plan)

    def _upload(self):
        self._planned += 1
        name, status = f"{self._planned % 7}/{self._planned}.csv", self._random.choice([0, 0, 3])
        (self._hot / name).parent.mkdir(exist_ok=True)
        (self._hot / name).write_text(f"{self._planned:08} {status}\n")
        self.accepted[name] = Planned(f"{self._planned:08}", status, None)
        self.ways["data files"] += 1

    def _script(self, name):
        self._planned += 1
        word, chance = f"{self._planned:08}", self._random.random()
        # Some outlast a restart, so that they are adopted while they run.
        body = self.daemon.traced(word, "sleep 0.5" if self._random.random() < 0.005 else ":")
        if chance < 0.02:
            return {name: Planned(word, None, signal.SIGKILL)}, f"{body}; kill -KILL $$"
        status = self._random.randint(1, 255) if chance < 0.5 else 0
        return {name: Planned(word, status, None)}, f"{body}; exit {status}"

    def _batch(self, name, size):
        plan, lines = {}, ["# spoold: keep_going"]
        for _ in range(size):
            if self._random.random() < 0.1:
                lines.append("wait")
            task, line = self._script(f"{name}:{len(lines) + 1}")
            plan |= task
            lines.append(line)
        return plan, "\n".join(lines)

    def _submit(self, name, source, batch):
        with closing(Transport(self.daemon.paths)) as transport:
            transport.connect(PATIENCE)
            request = submission(name=name, file=name, batch=batch, env=self.daemon.env)
            request.source = source.encode()
            try:
                return submit(transport, request).id
            except NoAnswer:
                return None

    def _kill(self):
        for ended in self._kill_at:
            # One in ten comes whatever the progress, so during the start or the recovery.
            if self._kill_random.random() < 0.1:
                time.sleep(self._kill_random.uniform(0, 0.3))
            else:
                self._until_ended(ended)
                until(lambda: " is ready: " in self.daemon.journal())
                time.sleep(self._kill_random.uniform(0, 0.02))
            assert self.daemon.stop(signal.SIGKILL) == -signal.SIGKILL, self.daemon.journal()
            self.kills += 1
            self._read_journal()
            self.daemon.launch()
        until(lambda: " is ready: " in self.daemon.journal())

    def _read_journal(self):
        self.complaints += re.findall(
            r"(?m)^(?:\S+ \S+ error: |Traceback).*", self.daemon.journal()
        )
        os.truncate(self.daemon.root / "journal", 0)

    def _ended(self):
        return (self.daemon.scratch / "trace").stat().st_size // _BYTES_A_TASK

    def _until_ended(self, number):
        while (before := self._ended()) < number:
            until(lambda: self._ended() > before)

    def _sample(self):
        pid = self.daemon.process.pid
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        # The least of a few looks leaves out the files of a group that is being taken.
        looks = [processes.descriptors(pid) for _ in range(20) if self.daemon.ask(Metrics())]
        return Sample(pages * os.sysconf("SC_PAGE_SIZE"), min(looks))


def _is_true(record, planned):
    state = "succeeded" if planned.exit_code == 0 else "failed"
    outcome = record["state"], record["exit_code"], record["signal"], record["attempts"]
    return outcome == (state, planned.exit_code, planned.signal, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("tasks", 100_000), ("kills", 500), ("seed", 1)):
        parser.add_argument(name, type=int, nargs="?", default=default)
    os.umask(0o022)
    daemon, began = Daemon(tempfile.mkdtemp(prefix="spoold-soak-")), time.monotonic()
    soak = Soak(daemon, **vars(parser.parse_args()))
    try:
        soak.run()
        faults = soak.faults()
    finally:
        daemon.clean_up()
    figures = {
        "tasks": f"{len(soak.accepted):,}: "
        + ", ".join(f"{n:,} {w}" for w, n in soak.ways.items()),
        "kills of the daemon": soak.kills,
        "tasks of unanswered submits": len(soak.unanswered),
        "seconds": round(time.monotonic() - began),
        "last daemon's memory, MiB": " ".join(f"{s.memory / 2**20:.1f}" for s in soak.samples),
        "last daemon's descriptors": " ".join(str(s.descriptors) for s in soak.samples),
    }
    for name, value in (figures | faults).items():
        print(f"{name:30}{value}")
    if any(faults.values()):
        sys.exit("\n".join([*soak.complaints[:10], f"The soak failed. See {daemon.root}"]))
    shutil.rmtree(daemon.root)


if __name__ == "__main__":
    main()
