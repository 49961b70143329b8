"""The process behind `spoold shell`. The shell forks the jobs, and this says when it may.

A client's requests are `begin SCRIPT`, `slot`, `go N COMMAND...`, `input KEY FD` and `wait`.
The key of a command is PID.N, where PID is that of the shell which asked.
Notes have no reply, and all processes write them to one pipe, a line each:

    hello PID LAST     this shell wants pipes of its own, and its `$!` is LAST
    leave PID 0        it has moved on to another broker
    started KEY PID    spoold_go has started this subshell
    runs KEY PID       and that has started this command
    ended KEY STATUS   which has ended
"""

import os
import re
import signal
from contextlib import suppress
from functools import partial

from spoold.errors import WrongUsage
from spoold.fanout.pool import SIGNALS, Pool
from spoold.fanout.pool_job import Outcome
from spoold.fanout.shell import stdin
from spoold.fanout.shell.client import ShellClient, read_now, two_way_pipe
from spoold.fanout.shell.job import GoJob, ShellJob, end_trees
from spoold.process import tree

_NEVER_EVALUATED_AFTER = 60.0
_LONGEST_TEXT = 4096
_TOO_LATE = "spoold_go was called in the background, after spoold_wait. Write `wait; spoold_wait`."


class Broker:
    """Serves one script and its subshells, until they and their jobs have ended.

    Each shell process that has said hello is a client, with at most one request open. A job is in
    `_jobs` from its request until it is over, and a failure is kept until one `spoold_wait` has
    named it. A wait covers the requests that have been made, and none that may yet come.
    """

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._loop = pool.loop
        self._notes = two_way_pipe()
        self._partial_note = b""
        self._bell = two_way_pipe()  # a new client reads it, and so sleeps until we replace it
        self._listing = os.memfd_create("clients")  # a line for each, with the paths of its `fds`
        self._alive = os.open("/proc/self", os.O_PATH)
        self._stdin = os.open("/proc/self/fd/0", os.O_PATH)  # the script's
        self._loop_input = os.open(os.devnull, os.O_PATH)  # the last pipe that a loop was reading
        self._script: ShellClient | None = None
        self._name = ""
        self._clients: dict[int, ShellClient] = {}
        self._jobs: dict[bytes, ShellJob] = {}
        self._in_wait: set[ShellClient] = set()  # those that are blocked in spoold_wait
        self._unwaited: set[int] = set()  # the script's children when its last wait was over
        self._failures: list[tuple[ShellClient, str]] = []
        self._is_interrupted = False
        self._is_over = False  # a shell that says hello now must wait, and start another broker
        self._eval_timer = self._loop.call_later(_NEVER_EVALUATED_AFTER, lambda: None)
        self._loop.watch(self._notes, self._read_notes)
        for number in SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:
                self._loop.on_signal(number, self._interrupt)

    def paths(self) -> dict[str, str]:
        """Return the paths that the functions need, by the names of their variables."""
        own = f"/proc/{os.getpid()}"
        fds = {"notes": self._notes, "bell": self._bell, "alive": self._alive}
        fds |= {"stdin": self._stdin, "loop": self._loop_input, "clients": self._listing}
        return {"broker": own} | {name: f"{own}/fd/{fd}" for name, fd in fds.items()}

    def is_done(self) -> bool:
        """Answer those whose wait is over, and tell whether anything is left to do."""
        if self._pool.refusal:
            self._in_wait.update(each for each in self._clients.values() if each.is_blocked)
        # The script goes last, since it takes whatever failures are left.
        for client in sorted(self._in_wait, key=lambda each: each is self._script):
            if not any(self._holds_up(job, client) for job in self._jobs.values()):
                self._end_wait(client)
        eval_may_come = not self._script and self._eval_timer.left > 0
        self._is_over = self._pool.is_idle and not self._clients and not eval_may_come
        return self._is_over

    def _answer(self, client: ShellClient, verb: bytes, words: list[bytes]) -> None:
        children = client.children()
        self._close_last_request(client, children)
        if verb == b"slot" and words:
            client.say("spoold_slot takes no command. Write `spoold_slot; COMMAND &`.")
            client.reply(WrongUsage.status)
        elif verb == b"slot":
            key = b"%d:%b" % (client.pid, client.number)
            self._add(ShellJob(self._pool, client, key, self._name, self._job_ended), children)
        elif verb == b"go" and len(words) < 2:
            client.say("spoold_go needs a command.")
            client.reply(WrongUsage.status)
        elif verb == b"go" and self._is_interrupted:
            self._end_wait(client)
        elif verb == b"go":
            if not self._unwaited.isdisjoint(client.lineage):
                self._unwaited.difference_update(client.lineage)
                client.say(_TOO_LATE)
            key = b"%d.%b" % (client.pid, words[0])
            text = " ".join(map(_quoted, words[1:]))[:_LONGEST_TEXT]
            job = GoJob(self._pool, client, key, text, self._job_ended)
            job.read_notes = self._read_notes
            self._add(job, children)
        elif verb == b"wait":
            self._in_wait.add(client)
        elif verb == b"begin":
            self._script = client
            self._name = os.fsdecode(words[0])
            client.reply(0)
        elif verb == b"input" and isinstance(owner := self._jobs.get(words[0]), GoJob):
            pipe = f"/proc/{client.pid}/fd/{int(words[1])}"
            verdict = partial(self._answer_input, client, pipe)
            self._loop.begin(stdin.decide_owner(self._loop, owner, pipe, verdict))
        else:
            client.reply(1)

    def _answer_input(self, client: ShellClient, pipe: str, is_own: bool) -> None:
        if not is_own:  # the shell then knows this pipe, and need not ask again
            with suppress(OSError):
                _replace(self._loop_input, os.open(pipe, os.O_PATH))
        if not client.watcher.has_ended:
            client.reply(0 if is_own else 1)

    def _add(self, job: ShellJob, children: set[int]) -> None:
        job.earlier_children = children
        job.client.job_key = job.key
        self._jobs[job.key] = job
        self._pool.add(job)

    def _close_last_request(self, client: ShellClient, children: set[int]) -> None:
        """Close a client's last job, or forget the request that it has given up."""
        self._in_wait.discard(client)
        job = self._jobs.get(client.job_key)
        client.job_key = b""
        if job and job.is_open:
            job.close(client.last_pid, children)
        elif job and not job.pid and job not in self._pool.running:
            self._pool.withdraw(job)
            self._jobs.pop(job.key, None)

    def _job_ended(self, job: ShellJob) -> None:
        if self._jobs.pop(job.key, None) and isinstance(job, GoJob) and job.outcome.failed:
            how = "killed" if job.outcome.signal else f"exit status {job.outcome.exit_code}"
            self._failures.append((job.client, f"{job.text}: {how}"))

    def _holds_up(self, job: ShellJob, client: ShellClient) -> bool:
        """Tell whether spoold_wait waits for a job. Inside a job, it waits only for those below."""
        if job.client.hosts[: len(client.hosts)] != client.hosts:
            return False
        if job.watchers or (job.is_awaiting_slot and not self._pool.is_stopped):
            return True
        if job.is_open:  # after `spoold_slot`, the script need not start anything
            return isinstance(job, GoJob)
        return job in self._pool.running

    def _end_wait(self, client: ShellClient) -> None:
        """Name the failures. One subshell must not take those that another has yet to wait for."""
        self._in_wait.discard(client)
        if client is self._script:
            self._unwaited = client.children()
        status = 0
        failures, self._failures = self._failures, []
        for owner, line in failures:
            is_unclaimed = client is self._script or owner.watcher.has_ended
            if owner is client or (is_unclaimed and owner.hosts == client.hosts):
                client.say(line)
                status = 1
            else:
                self._failures.append((owner, line))
        if self._is_interrupted:
            client.say("the fan-out was interrupted. spoold_go fails until the eval is repeated.")
            status = 1
        if refusal := self._pool.refusal:
            client.say(str(refusal))
            status = refusal.status
        client.reply(status)

    def _read_notes(self) -> None:
        *lines, self._partial_note = (self._partial_note + read_now(self._notes)).split(b"\n")
        for verb, subject, number in map(bytes.split, lines):
            job, value = self._jobs.get(subject), int(number)
            if verb == b"hello":
                self._loop.call_later(0, partial(self._greet, int(subject), value))
            elif verb == b"leave":
                self._loop.call_later(0, partial(self._dismiss, int(subject)))
            elif not isinstance(job, GoJob):
                if verb == b"runs":  # its subshell was killed before it could say so
                    end_trees(self._loop, [value])
            elif verb == b"ended":
                job.outcome = Outcome(value)
            elif verb == b"runs":
                job.command_pid = value
            elif not job.is_started:
                job.is_started = True
                if job.is_open or not job.pid:
                    job.close(value, set())

    def _greet(self, pid: int, last_pid: int) -> None:
        """Make a shell a client, and a guest of the job that it is part of, if there is one."""
        lineage = [each.pid for each in tree.lineage(pid)]
        for client in [each for each in self._clients.values() if each.watcher.has_ended]:
            self._client_ended(client)
        if lineage and pid not in self._clients and not self._is_over:
            found = [job for job in [*self._jobs.values()] if job.includes(lineage, last_pid)]
            host = found[-1] if found else None
            hosts = [*host.client.hosts, host.key] if host else []
            with suppress(FileNotFoundError):
                client = ShellClient(self._loop, lineage, hosts, self._answer, self._client_ended)
                self._clients[pid] = client
            if host and host in self._pool.running:
                host.guests |= {pid}
                self._pool.report(host)
        self._publish_clients()

    def _publish_clients(self) -> None:
        """List each client's pipes, and wake the shells that wait to find their own."""
        own = f"/proc/{os.getpid()}/fd"
        with open(os.memfd_create("clients"), "w") as listing:
            for client in reversed(self._clients.values()):
                print(*(f"{own}/{fd}" for fd in client.fds), file=listing)
            listing.flush()
            os.dup2(listing.fileno(), self._listing)
        _replace(self._bell, two_way_pipe())

    def _client_ended(self, client: ShellClient) -> None:
        self._read_notes()
        # With no trap to tell us, this is how we know a killed script from a finished one.
        if client is self._script and (client.is_blocked or client.watcher.exit()[1]):
            self._interrupt()
        if (job := self._jobs.get(client.job_key)) and job.is_open:
            job.orphan()
        self._dismiss(client.pid)

    def _dismiss(self, pid: int) -> None:
        if client := self._clients.pop(pid, None):
            self._close_last_request(client, set())
            client.close()

    def _interrupt(self) -> None:
        """End the commands of spoold_go. The jobs of spoold_slot are the script's own affair."""
        self._read_notes()
        for job in [each for each in self._jobs.values() if isinstance(each, GoJob)]:
            self._is_interrupted = True
            job.cancel()
            if job.is_awaiting_slot:
                self._close_last_request(job.client, set())
                self._in_wait.add(job.client)


def _quoted(word: bytes) -> str:
    return re.sub(r"[^\w@%+=:,./\n-]", r"\\\g<0>", os.fsdecode(word)) or "''"


def _replace(fd: int, new: int) -> None:
    os.dup2(new, fd)
    os.close(new)
