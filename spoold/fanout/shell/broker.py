"""The process behind spoold_go. Bash forks the commands, and this says when it may.

Bash writes these requests to one pipe:

    hello PID FD            reply to this process through its descriptor FD
    text PID PIECE          the start of a long command
    go PID NUMBER COMMAND   reply, with a key, when it may start
    wait PID NUMBER         reply when every command has ended

Notes go to a second pipe, which is watched only while somebody waits for an end: waking for each
would slow short commands.

    run KEY PID [PID]       it has started: the subshell that reports on it, and the command
    end KEY [STATUS]        it has ended, or failed

A program's pid is not told. If its reporter dies, it is known by SPOOLD_GO in its environment.
"""

import os
import shlex
import signal
from collections.abc import Collection
from contextlib import suppress
from functools import partial
from itertools import count

from spoold.fanout.pool import Job, Outcome, Pool
from spoold.fanout.shell.caller import Caller, complaint
from spoold.fanout.shell.departure import Departure
from spoold.fanout.shell.letterbox import Letterbox
from spoold.loop import Callback
from spoold.process import tree
from spoold.process.ending import Ending
from spoold.process.tree import Process

_GRACE = 10.0
_NEVER_EVALUATED_AFTER = 60.0
_NOTE_INTERVAL = 0.05


class _Command(Job):
    def __init__(
        self, key: bytes, caller: Caller, request: bytes, text: str, allowed: Callback
    ) -> None:
        self.key = key
        self.caller = caller
        self.request = request
        self.text = text
        self._allowed = allowed
        self.reporter: Departure | None = None
        self.pids: list[int] = []  # the reporter's first

    def describe(self) -> tuple[str, str]:
        return os.path.basename(self.text.partition(" ")[0]) or "spoold_go", self.text

    def start(self, variables: dict[str, str]) -> None:
        settings = [f"{name}={value}" for name, value in variables.items()]
        code = shlex.join(["export", *settings]) if settings else ""
        self.caller.reply(0, code, self.key)
        self._allowed()

    @property
    def marks(self) -> set[bytes]:
        return {b"SPOOLD_GO=%d.%b" % (reporter, self.key) for reporter in self.pids[:1]}


def _is_root(commands: Collection[_Command], process: Process) -> bool:
    """The mark is inherited, and a daemon that a command left in a session of its own is spared."""
    if any(process.pid in command.pids for command in commands):
        return True
    settings = tree.environment(process.pid) if process.session == os.getsid(0) else set()
    return any(command.marks & settings for command in commands)


class Broker:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self.requests = Letterbox()
        self.notes = Letterbox()
        self._is_looking = False
        self._keys = count(1)
        self._script = 0  # the pid of the shell that evaluated our code
        self._callers: dict[int, Caller] = {}
        self._commands: dict[bytes, _Command] = {}
        self._unstarted: dict[Caller, _Command] = {}
        self._at_barrier: set[Caller] = set()
        self._failures: list[tuple[Caller, str]] = []
        pool.loop.watch(self.requests.fd, self._read)
        pool.loop.call_later(_NEVER_EVALUATED_AFTER, self.requests.let_go)
        pool.end_all = self._end_all
        pool.readers.append(self._read_ahead)

    def is_done(self) -> bool:
        """Called after each turn, which is when to answer those whose wait is over."""
        self._watch_notes()
        refusal = self._pool.refusal
        if refusal:
            for caller, command in list(self._unstarted.items()):
                if command not in self._pool.running:
                    self._forget_request(caller)
                    caller.reply(refusal.status, complaint(str(refusal)))
        if self._at_barrier and self._pool.is_idle:
            # The script last, since it takes whatever is left.
            for caller in sorted(self._at_barrier, key=lambda c: c.departure.pid == self._script):
                report = self._take_failures(caller) + (complaint(str(refusal)) if refusal else "")
                caller.reply(refusal.status if refusal else bool(report), report)
            self._at_barrier.clear()
        return self._pool.is_idle and not (self._callers or self.requests.awaits_bash)

    def _watch_notes(self) -> None:
        if self._at_barrier or self._pool.is_in_demand:
            self._pool.loop.watch(self.notes.fd, self._read)
        else:
            self._pool.loop.unwatch(self.notes.fd)

    def _read_ahead(self, greedy: bool) -> None:
        for caller in self._unstarted if greedy else ():
            caller.widen_input()

    def _take_failures(self, caller: Caller) -> str:
        """One subshell must not take those that another has yet to wait for."""
        report, kept = "", []
        for owner, line in self._failures:
            if (
                caller.departure.pid in (self._script, owner.departure.pid)
                or owner.departure.is_past
            ):
                report += line
            else:
                kept.append((owner, line))
        self._failures = kept
        return report

    def _read(self) -> None:
        requests = self.requests.lines()
        if self.requests.has_ended:  # the script is over, or has moved on to another broker
            self._pool.loop.unwatch(self.requests.fd)
            # A dying process closes its pipes first, and we need to see how it died.
            self._pool.loop.call_later(1, self._dismiss_callers)
        lines = self.notes.lines() + requests  # read last, so none that came first is missed
        for line in lines:
            with suppress(ValueError, KeyError):  # a stray write, or word from one who has gone
                self._obey(*line.split(b" ", 2))

    def _obey(self, verb: bytes, subject: bytes = b"", rest: bytes = b"") -> None:
        if verb == b"hello":
            self._greet(int(subject), int(rest))
        elif verb == b"text":
            self._callers[int(subject)].text += rest
        elif verb in (b"go", b"wait"):
            caller = self._callers[int(subject)]
            number, _, text = rest.partition(b" ")
            self._forget_request(caller)
            caller.expect(number)
            if verb == b"go":
                self._go(caller, number, text)
            else:
                self._at_barrier.add(caller)
        elif verb == b"run":
            self._commands[subject].pids += map(int, rest.split())
            self._note_start(self._commands[subject])
        elif verb == b"end":
            self._finish(self._commands[subject], Outcome(int(rest or 0)))

    def _greet(self, pid: int, fd: int) -> None:
        self._script = self._script or pid
        self.requests.let_go()
        with suppress(FileNotFoundError):
            self._callers[pid] = Caller(self._pool.loop, pid, fd, partial(self._caller_gone, pid))

    def _look(self) -> None:
        """Most commands have ended by now, and never cost a pidfd."""
        self._read()
        for command in self._commands.values():
            if command.pids and not command.reporter:
                # A program may have cleared its mark.
                command.pids += [child.pid for child in tree.children(command.pids[0])]
                gone = partial(self._reporter_gone, command)
                command.reporter = Departure(self._pool.loop, command.pids[0], gone)
        self._is_looking = False
        if any(c in self._pool.running and not c.reporter for c in self._commands.values()):
            self._look_soon()

    def _look_soon(self) -> None:
        if not self._is_looking:
            self._is_looking = True
            self._pool.loop.call_later(_NOTE_INTERVAL, self._look)

    def _go(self, caller: Caller, request: bytes, last_piece: bytes) -> None:
        text, caller.text = os.fsdecode(caller.text + last_piece).removesuffix(" "), b""
        command = _Command(b"%d" % next(self._keys), caller, request, text, self._look_soon)
        self._commands[command.key] = self._unstarted[caller] = command
        self._pool.add(command)

    def _note_start(self, command: _Command) -> None:
        if self._unstarted.get(command.caller) is command:
            del self._unstarted[command.caller]

    def _finish(self, command: _Command, outcome: Outcome) -> None:
        self._note_start(command)  # a quick command ends before bash has said that it began
        del self._commands[command.key]
        if command.reporter:
            command.reporter.close()
        self._pool.release(command, outcome)
        if outcome.failed:
            how = "killed" if outcome.signal else f"exit status {outcome.exit_code}"
            self._failures.append((command.caller, complaint(f"{command.text}: {how}")))

    def _reporter_gone(self, command: _Command) -> None:
        self._read()  # its last words may still be in the pipe
        if command.key not in self._commands or not command.reporter:
            return
        outcome = Outcome(signal=command.reporter.killer() or signal.SIGKILL)
        command.reporter.close()
        # `kill $!` means the command, which must not go on without its slot.
        finish = partial(self._finish, command, outcome)
        Ending(self._pool.loop, self._processes, partial(_is_root, [command]), _GRACE, finish)

    def _caller_gone(self, pid: int) -> None:
        self._read()
        if caller := self._callers.pop(pid, None):
            # With no trap to tell us, this is how we know a killed script from a finished one.
            killer = caller.departure.killer()
            if pid == self._script and (killer or caller.is_blocked):
                self._pool.interrupt(signal.SIGTERM)
            self._forget_request(caller)
            caller.close()

    def _dismiss_callers(self) -> None:
        while self._callers:
            _, caller = self._callers.popitem()
            self._forget_request(caller)
            caller.close()

    def _forget_request(self, caller: Caller) -> None:
        self._at_barrier.discard(caller)
        if command := self._unstarted.pop(caller, None):
            del self._commands[command.key]
            if command in self._pool.running:
                self._pool.release(command, None)
                caller.expect(command.request)  # it will pass over the reply that it has had
            else:
                self._pool.withdraw(command)

    def _end_all(self) -> Ending:
        def candidates() -> list[Process]:
            self._read()  # bash may still be starting a command that we allowed
            return self._processes()

        is_root = partial(_is_root, self._commands.values())
        return Ending(self._pool.loop, candidates, is_root, _GRACE)

    def _processes(self) -> list[Process]:
        """Our parent has exited, so the process that adopted us adopts the script's orphans too."""
        return tree.descendants(os.getppid()) + tree.descendants(self._script)
