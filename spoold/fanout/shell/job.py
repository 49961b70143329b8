"""A background job of the script's own, and the slot that it holds."""

import os
import signal
from collections.abc import Callable, Collection
from functools import partial

from spoold.fanout.pool import Pool
from spoold.fanout.pool_job import Outcome, PoolJob, with_descendants
from spoold.fanout.shell.client import ShellClient
from spoold.fanout.stalls import pipe_ends
from spoold.model.variables import TOKEN_VARIABLE
from spoold.process import tree
from spoold.process.ending import Ending
from spoold.process.watcher import PidWatcher
from spoold.system import procfs
from spoold.system.loop import Callback, Loop, Timer

_GRACE = 10.0
_FIRST_POLL, _SLOWEST_POLL = 0.02, 0.5


class ShellJob(PoolJob):
    """Holds a slot for the background job that a shell starts after the grant.

    From the grant until it is known which processes the shell has started, the job is open. The
    broker closes it at the shell's next request or its end. Neither may come for long, so an open
    job is also over once a background process has come and gone, and while it has no process, the
    rest of the script may run a job in its slot. A closed job ends with its processes.
    """

    def __init__(
        self,
        pool: Pool,
        client: ShellClient,
        key: bytes,
        text: str,
        over: Callable[["ShellJob"], None],
    ) -> None:
        self.client = client
        self.asker = client.pid
        self.key = key
        self.text = text  # the command, or for `spoold_slot` the script's name
        self.is_open = False
        self.watchers: dict[int, PidWatcher] = {}  # of its processes that have not ended
        self.outcome = Outcome()
        self.earlier_pid = client.last_pid  # the `$!` that the job will replace
        self.earlier_children: set[int] = set()
        self._pool = pool
        self._over = over
        self._has_run = True  # until its close shows that the shell has started nothing
        self._endings = 0  # how many are under way
        self._polled_at = 0  # in the clock ticks of /proc
        self._timer: Timer | None = None

    @property
    def is_awaiting_slot(self) -> bool:
        return self.client.job_key == self.key and self.client.is_blocked

    def describe(self) -> tuple[str, str]:
        return os.path.basename(self.text), f"a background job of {self.text}"

    def start(self, variables: dict[str, str]) -> None:
        self.is_open = True
        self._polled_at = procfs.ticks()
        self.client.reply(0, variables.get(TOKEN_VARIABLE, ""))
        self._call_later(self._poll_children, _FIRST_POLL)

    def close(self, last_pid: int, children: set[int]) -> None:
        """Settle which processes the job has, given the shell's `$!` and its children."""
        self._has_run = last_pid != self.earlier_pid
        self.pid = last_pid if self._has_run else 0
        # The kernel's list of children may miss one while others exit, and some kernels keep none.
        if last_pid not in children and _is_child(last_pid, self.client.pid):
            children = children | {last_pid}
        self._close_with(children - self.earlier_children if self._has_run else ())
        if self.watchers:
            self._call_later(self._keep_own_pipeline, _FIRST_POLL)

    def orphan(self) -> None:
        """Close a job whose shell has ended. Its children now have the parent that we have."""
        parent = os.getppid()
        session = filter(None, map(tree.find, procfs.own_session()))
        new = {p.pid for p in session if p.parent == parent and p.started >= self._polled_at}
        new -= self.earlier_children | {os.getpid()}
        self.pid = self.pid or max(new, default=0)
        self._close_with(new | self.watchers.keys())

    def includes(self, lineage: list[int], last_pid: int) -> bool:
        """Tell whether a subshell is part of this job, given its ancestors and its `$!`."""
        if self.is_open and self.client.pid in lineage[1:]:
            branch = lineage[lineage.index(self.client.pid) - 1]  # the child of our shell
            if branch in self.earlier_children:
                return False
            if last_pid == self.earlier_pid or last_pid >= branch:
                return True
            # Its `$!` is older than its branch, so the shell had started the job before it.
            self.close(last_pid, {pid for pid in self.client.children() if pid <= last_pid})
        return not self.watchers.keys().isdisjoint(lineage)

    def cancel(self) -> None:
        self.is_cancelled = True
        self._end([*self.watchers])

    def processes(self) -> list[int]:
        return with_descendants(self.watchers) or [self.client.pid]

    def _poll_children(self, pause: float) -> None:
        """Watch the children that the shell has started since the grant."""
        now = procfs.ticks()
        shell = self.client.pid
        new = self.client.children() - self.earlier_children
        if self.client.watcher.has_ended:
            return
        self._polled_at = now
        # A shell makes its background jobs ignore Ctrl-C, which tells nothing if it does so itself.
        background = [pid for pid in new if procfs.ignores(pid, signal.SIGINT)]
        if background and not procfs.ignores(shell, signal.SIGINT):
            self.pid = max(background)
        self._watch(set(filter(tree.find, new)) | self.watchers.keys())
        if self.pid and not self.watchers:
            self._close_with(())
            return
        # The job may have ended unseen, and the script may be waiting for a subshell that asks.
        if self._is_at_work():
            self.guests -= {shell}
        else:
            self.guests |= {shell}
        self._pool.report(self)
        self._call_later(self._poll_children, 2 * pause)

    def _is_at_work(self) -> bool:
        return bool(self.watchers)

    def _keep_own_pipeline(self, pause: float) -> None:
        """Let go of the processes that the shell has started besides the job's own pipeline."""
        shell_ends = {end for end, _ in pipe_ends(self.client.pid)}
        own: list[int] = []
        alive = filter(None, map(tree.find, self.watchers))
        for process in sorted(alive, key=lambda p: (p.started, p.pid)):
            is_settled = procfs.state(process.pid) == procfs.ASLEEP  # its redirections are made
            ends = {os.path.basename(path): end for end, path in pipe_ends(process.pid)}
            is_fed = "0" in ends and ends["0"] not in shell_ends
            is_substitution = any(  # as in `< <(...)`, where the shell keeps the other end
                end.pipe.startswith("pipe:") and end.far in shell_ends
                for end in filter(None, map(ends.get, "01"))
            )
            if not is_substitution and (not own or is_fed or not is_settled):
                own.append(process.pid)
        if own and self.pid not in own and tree.find(self.pid):
            self.pid = own[-1]
        self._watch([pid for pid in self.watchers if pid in own or not tree.find(pid)])
        self._finish_if_over()
        if len(own) > 1 and pause < _SLOWEST_POLL:
            self._call_later(self._keep_own_pipeline, 2 * pause)

    def _call_later(self, poll: Callable[[float], None], pause: float) -> None:
        pause = min(pause, _SLOWEST_POLL)
        self._timer = self._pool.loop.call_later(pause, partial(poll, pause))

    def _close_with(self, pids: Collection[int]) -> None:
        self.is_open = False
        if self._timer:
            self._timer.cancel()
        self._watch(pids)
        if self.client.pid in self.guests and self in self._pool.running:
            self.guests -= {self.client.pid}
            self._pool.report(self)
        if self.is_cancelled:
            self.cancel()
        self._finish_if_over()

    def _watch(self, pids: Collection[int]) -> None:
        for pid in self.watchers.keys() - pids:
            self.watchers.pop(pid).close()
        for pid in pids:
            if pid not in self.watchers:
                self.watchers[pid] = PidWatcher(self._pool.loop, pid, partial(self._ended, pid))

    def _ended(self, pid: int) -> None:
        ended = self.watchers.pop(pid)
        if pid == self.pid and self._pool.variables and self.outcome == Outcome():
            self.outcome = Outcome(*ended.exit())  # for the daemon's history
        ended.close()
        self._finish_if_over()

    def _end(self, pids: list[int]) -> None:
        def over() -> None:
            self._endings -= 1
            self._finish_if_over()

        self._endings += 1
        end_trees(self._pool.loop, pids, over)

    def _finish_if_over(self) -> None:
        if not (self.is_open or self.watchers or self._endings):
            if self._timer:
                self._timer.cancel()
            self._finish()

    def _finish(self) -> None:
        if self in self._pool.running:
            self._pool.release(self, self.outcome if self._has_run else None)
        self._over(self)


class GoJob(ShellJob):
    """A command of `spoold_go`. It runs below a subshell that reports its status, and is `$!`.

    The shell's notes give its pids and its outcome. A subshell that ends with no note was killed.
    """

    command_pid = 0
    is_started = False  # the shell has said so, and is leaving the function
    read_notes: Callback

    def describe(self) -> tuple[str, str]:
        return os.path.basename(self.text.partition(" ")[0]), self.text

    def close(self, last_pid: int, children: set[int]) -> None:
        super().close(last_pid, {last_pid})

    def _is_at_work(self) -> bool:
        """Go by the command's own note: a child of the shell may be a trap's, and need the slot."""
        return bool(self.command_pid)

    def _finish(self) -> None:
        self.read_notes()
        if self._has_run and self.outcome.exit_code is None and not self.outcome.signal:
            self.outcome = Outcome(signal=signal.SIGKILL)
        if not self._has_run:  # a trap has cut in, and the command may yet start
            if self in self._pool.running:
                self._pool.release(self, None)
        elif self.outcome.signal and tree.find(self.command_pid):
            # `kill $!` means the command, which must not go on without its slot.
            self._end([self.command_pid])
            self.command_pid = 0
        elif not self.watchers:
            super()._finish()


def end_trees(loop: Loop, pids: list[int], over: Callback = lambda: None) -> None:
    """End these processes and their descendants."""
    now = procfs.ticks()
    seen = list(pids)

    def candidates() -> list[tree.Process]:
        seen[:] = with_descendants(seen)  # one that is orphaned meanwhile is still to be found
        return [*filter(None, map(tree.find, seen))]

    Ending(loop, candidates, lambda p: p.pid in pids and p.started <= now, _GRACE, over)


def _is_child(pid: int, parent: int) -> bool:
    return bool((process := tree.find(pid)) and process.parent == parent)
