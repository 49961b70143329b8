"""One task of `spoold run`, through all its attempts."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryDirectory

from spoold.fanout.capture import Capture
from spoold.fanout.child import Child
from spoold.fanout.family import Family, Spawn
from spoold.fanout.pool import Outcome
from spoold.fanout.run.plan import Step
from spoold.model import batch, retry, script
from spoold.model.launch import Result
from spoold.model.task import State
from spoold.text import duration

_LONGEST_ARGUMENT = 128 * 1024 - 1
_SHOWN = 60  # characters of a line, in the summary


class Task(Child):
    waits_for_background_jobs = True
    capture: Capture

    def __init__(
        self,
        family: Family,
        step: Step,
        path: str,
        is_quiet: bool,
        over: Callable[[State, str, str | None], None],
    ) -> None:
        """A script runs from `path` if it can. `over` gets the state, a label and a reason."""
        super().__init__(family)
        self._member, self._options = step
        self._path = path
        self._is_quiet = is_quiet
        self._over = over
        self._attempt = 0
        self._copy: TemporaryDirectory[str] | None = None
        self.capture = Capture(family)
        self.weight, self.priority = step.options.weight, step.options.priority
        self.timeout, self.kill_after = step.options.timeout, step.options.kill_after

    def describe(self) -> tuple[str, str]:
        member = self._member
        return member.name, self._path if member.file else os.fsdecode(member.source)

    def launch(self) -> Spawn:
        self._attempt += 1
        command = self._command()
        if self._options.nice:
            command = ["nice", "-n", str(self._options.nice - os.nice(0)), "--", *command]
        variables = {
            "SPOOLD_TASK_NAME": self._member.name,
            "SPOOLD_ATTEMPT": str(self._attempt),
            "SPOOLD_SLOT": str(self.slot),
            **self._options.env,
        }
        return Spawn([os.fsencode(word) for word in command], variables, cwd=self._options.cwd)

    def ended(self, outcome: Outcome) -> None:
        if self._copy:
            self._copy.cleanup()
        state, reason, pause = retry.judge(
            self._result(outcome), self._options, self._attempt - 1, not self.pool.is_stopped
        )
        is_retried = pause is not None
        if self._is_quiet and (is_retried or state == State.SUCCEEDED):
            self.capture.forget()
        self.capture.write()
        if not is_retried:
            tries = f" ({self._attempt} attempts)" if self._attempt > 1 else ""
            self._over(state, self._label(), reason and reason + tries)
            return
        if not self._is_quiet:
            self.pool.outlet.tell(f"{self._label()}: {reason}; retrying in {duration(pause or 0)}")
        self.pool.add(self, pause or 0)

    def _result(self, outcome: Outcome) -> Result:
        if self.pool.is_aborted:
            return Result("stop")
        if self.error:
            problem = f"{os.fsdecode(self.error.filename or '')}: {self.error.strerror}"
            return Result("error", problem)
        result = Result("exit", exit_code=outcome.exit_code, signal=outcome.signal)
        return Result("timeout") if outcome.timed_out else result

    def _label(self) -> str:
        if self._member.file:
            return self._member.name
        line = os.fsdecode(self._member.source)
        return f"{self._member.name} ({line[:_SHOWN]}{'...' if line[_SHOWN:] else ''})"

    def _command(self) -> list[str]:
        _, name, file, source = self._member
        if file is None and len(source) <= _LONGEST_ARGUMENT:
            return [*batch.LINE_SHELL, "-c", "--", os.fsdecode(source), name]
        if file is None:
            return [*batch.LINE_SHELL, self._copied("line", source)]
        text = script.tidy(source)
        interpreter = script.interpreter(file, text, ["bash" if shutil.which("bash") else "sh"])
        # In place, so that it finds its neighbours through $0, unless that is not what was checked.
        with suppress(OSError):
            if os.path.isfile(self._path) and (interpreter or os.access(self._path, os.X_OK)):
                with open(self._path, "rb") as original:
                    if original.read() == text:
                        return [*interpreter, os.path.abspath(self._path)]
        return [*interpreter, self._copied(file, text)]

    def _copied(self, file: str, text: bytes) -> str:
        self._copy = TemporaryDirectory(prefix="spoold-", ignore_cleanup_errors=True)
        path = os.path.join(self._copy.name, file)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "wb") as copy:
            copy.write(text)
        return path
