"""Small pieces of work that are done again and again, each time cut short at another step."""

import fcntl
import os
import signal
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from spoold.protocol.commands import Pause
from spoold.protocol.queries import Listing
from spoold.protocol.remote import Remote
from spoold.protocol.summary import Filter
from tests.rigs import disk, processes
from tests.rigs.tracer import Tracer
from tests.rigs.waiting import PATIENCE, until


class Work(NamedTuple):
    statuses: dict  # what each task exits with, by the word that it marks; None for a rejection
    client: object = None
    hook: str | None = None  # the name that on_failure is to be given
    kept_in: str | None = None  # where its data file is to end up


def _body(daemon, word, status):
    return f"{daemon.traced(word, f'echo output of {word}')}; exit {status}"


def _drop(daemon, name, content):
    """As a careful writer does it, so that not even a power cut excuses its loss."""
    disk.sync(draft := daemon.drop(f".{name}", content))
    draft.rename(daemon.spool / name)
    disk.sync(daemon.spool)


def drop(daemon, name):
    _drop(daemon, name, _body(daemon, name, 7))
    return Work({name: 7}, hook=name)


def overwritten_drop(daemon, name):
    """Leave only the guard's copy of a script. The claim lock keeps the daemon off meanwhile."""
    fcntl.flock(spool := os.open(daemon.spool, os.O_RDONLY), fcntl.LOCK_EX)
    daemon.drop(name, _body(daemon, name, 7))
    daemon.drop(name, "").unlink()
    (copy,) = until(lambda: [*daemon.spool.glob(f".spoold-kept-*-{name}")])
    disk.sync(copy)
    os.fsync(spool)
    os.close(spool)
    return Work({name: 7})


def data_file(daemon, name, status=0):
    (daemon.spool / "in").mkdir(exist_ok=True)
    disk.sync(daemon.spool)
    draft = daemon.drop(f"in/.{name}", f"{name} {status}\n")
    disk.sync(draft)
    draft.rename(daemon.spool / "in" / name)
    disk.sync(daemon.spool / "in")
    return Work({name: status}, kept_in=".failed/in" if status else ".done/in")


def failing_data_file(daemon, name):
    return data_file(daemon, name, 7)


def rejected_drop(daemon, name):
    _drop(daemon, name := f"{name}.csv", f"not,a,script,{name}")
    return Work({name: None})


def dropped_batch(daemon, name):
    statuses = {f"{name}.tasks:{line}": status for line, status in ((2, 0), (4, 3))}
    stages = "\nwait\n".join(_body(daemon, *each) for each in statuses.items())
    _drop(daemon, f"{name}.tasks", f"# spoold: keep_going\n{stages}")
    return Work(statuses)


def submit(daemon, name):
    client = daemon.begin("submit", "--name", name, "--", "sh", "-c", _body(daemon, name, 0))
    return Work({name: 0}, client)


def borrowed_slot(daemon, name):
    (script := daemon.scratch / name).write_text(_body(daemon, name, 5))
    return Work({name: 5}, daemon.begin("run", "--queue", "default", script))


class Rounds:
    """One state for all rounds, so each recovery also meets what the earlier ones left."""

    def __init__(self, daemon, begin, victim):
        self.daemon = daemon
        self._begin = begin
        self._victim = victim
        self._count = 0
        self._mark = 0  # the last id before this round
        hook = f"on_failure = '{daemon.mark('!$SPOOLD_TASK_NAME')}'" if begin is drop else ""
        if begin in (data_file, failing_data_file):
            body = _body(daemon, "$word", "$status")
            hook = f"handler = 'read word status < \"$1\"; {body}'"
        daemon.start(f"slots = 1\nsettle = 0.01\n{hook}")

    def at_each_step(self, calamity, check, skip=None):
        """`calamity` gets the halted process. Returns the steps at which it struck."""
        with self._tracer() as tracer:
            work = self._next_work()
            until(lambda: self._is_over(work))
            steps = [step for step in tracer.steps() if not skip or step.call != skip.call]
        check(work)
        struck = []
        for step in steps:
            with self._tracer(halt=step, skip=skip) as tracer:
                work = self._next_work()
                until(lambda: tracer.halted() or self._is_over(work))  # noqa: B023
                tracer.detach()
                # The detaching may have overtaken the log.
                victim = tracer.halted() or self._stopped()
            if victim:
                print(*work.statuses, "halted after", step.text)
                struck.append(step)
                calamity(victim)
            until(lambda: self._is_over(work))  # noqa: B023
            check(work)
        # How many pages a commit writes varies, so a few of the last writes never come.
        assert len(struck) >= 0.7 * len(steps) > 0, (steps, struck)
        return struck

    def tasks(self, work):
        """By the word that each marks."""
        with closing((remote := Remote(self.daemon.paths)).transport):
            listed = [task for task in remote.tasks(after=self._mark) if task.kind != "batch"]
            found = [remote.look(task.id).task for task in listed]
        named = {os.path.basename(task.name): task for task in found}
        assert len(named) == len(found), "accepted twice"
        assert named.keys() <= work.statuses.keys(), "accepted twice"
        return named

    def require_true_result(self, task, word, status):
        trace = self.daemon.trace()
        assert (trace.count(f"+{word}"), trace.count(f"-{word}")) == (1, 1), "not run once"
        assert (task.state, task.exit_code) == ("failed" if status else "succeeded", status)
        assert task.attempts == 1
        if task.kind != "borrowed":
            stdout = Path(self.daemon.paths.output_of(task.id), "1", "stdout.0")
            assert stdout.read_text() == f"output of {word}\n"

    def require_kept_aside(self, task):
        assert task.state == "rejected"
        (kept,) = self.daemon.spool.glob(f".rejected/*/{task.name}")
        assert task.reason.endswith(f"kept at {kept}")
        assert kept.read_text() == f"not,a,script,{task.name}"

    def require_in_one_place(self, work, word, task):
        (path,) = self.daemon.spool.rglob(word)
        kept_in = work.kept_in if task.state != "interrupted" else ".failed/in"
        assert path == self.daemon.spool / kept_in / word
        assert path.read_text() == f"{word} {work.statuses[word]}\n"

    def printed_id(self, work):
        return int(work.client.communicate(timeout=PATIENCE)[0] or 0)

    def _next_work(self):
        self._count += 1
        return self._begin(self.daemon, f"job{self._count}")

    def _tracer(self, **options):
        """With no runner at hand and a log just begun, so that all rounds make the same steps."""
        daemon = self.daemon
        _query(daemon, "PRAGMA wal_checkpoint(RESTART)")
        for paused in (True, False):
            daemon.ask(Pause(None, paused))
        self._mark = daemon.ask(Listing(1 << 60, None, Filter()))["last"]
        for runner in daemon.processes("spoold-runner"):
            with suppress(ProcessLookupError):
                os.kill(runner, signal.SIGKILL)
        until(lambda: not os.listdir(daemon.paths.handles))
        if self._victim == "daemon":
            return Tracer(daemon.process.pid, **options)
        return Tracer(until(self._fork_server), children=True, **options)

    def _fork_server(self):
        parent = [str(self.daemon.process.pid)]
        servers = self.daemon.processes("spoold-forksrv")
        return next((pid for pid in servers if processes.stat(pid)[1:2] == parent), None)

    def _stopped(self):
        return next((p for p in self.daemon.processes() if processes.stat(p)[:1] == ["T"]), None)

    def _is_over(self, work):
        """Seen from outside, since a request would add steps, or hang on a halted daemon."""
        daemon = self.daemon
        assert daemon.process.poll() is None, daemon.journal()[-3000:]
        if work.client and work.client.poll() is None:
            return False
        if {*os.listdir(daemon.spool)} - {".rejected", ".done", ".failed", "in"}:
            return False
        if any(daemon.spool.glob("in/*")):
            return False
        unfinished = "SELECT id FROM tasks WHERE ended_at IS NULL UNION SELECT id FROM alerts"
        unfinished += " UNION SELECT token FROM data_files WHERE stage != 'left'"
        return not _query(daemon, unfinished) and processes.stat(daemon.process.pid)[0] == "S"


def _query(daemon, sql):
    with closing(sqlite3.connect(daemon.paths.database)) as db:
        return db.execute(sql).fetchall()
