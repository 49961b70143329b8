"""One task of `spoold run`, through all its attempts."""

import errno
import os
from collections.abc import Callable
from functools import partial

from spoold.config.file import default_shell
from spoold.fanout.capture import Capture
from spoold.fanout.child import Child, Starter
from spoold.fanout.pool_job import Outcome
from spoold.fanout.reaper import Reaper
from spoold.fanout.run.plan import Step
from spoold.fanout.run.runners import RunnerHandle
from spoold.model import launching, retry
from spoold.model.launch import Launch, Result
from spoold.model.task import Body, Context, Spec, State
from spoold.reporting.text import duration

_SHOWN = 60  # characters of a line, in the summary


class ForegroundTask(Child):
    """Hands each attempt to a runner. It is put in line again for each retry, until it is over."""

    capture: Capture

    def __init__(
        self,
        reaper: Reaper,
        idle: list[RunnerHandle],
        step: Step,
        context: Context,
        is_quiet: bool,
        over: Callable[[State, str, str | None], None],
    ) -> None:
        """`over` gets the final state, a label and a reason."""
        super().__init__(reaper)
        self._member, self._options, self._original, self._read_at = step
        self._idle = idle
        self._context = context
        self._is_quiet = is_quiet
        self._over = over
        self._attempt = 0
        self._result: Result | None = None
        self.capture = Capture(reaper)
        self.weight = step.options.weight
        self.priority = step.options.priority
        self.kill_after = step.options.kill_after

    def describe(self) -> tuple[str, str]:
        _, name, file, source, _ = self._member
        command = (self._original or name) if file else os.fsdecode(source)
        return name, command

    def prepare(self, variables: dict[str, str]) -> Starter:
        self._attempt += 1
        slot = self.slot if self.weight else 0
        _, name, file, source, real_path = self._member
        launch, payload = launching.make(
            name,
            Body(Spec({}, file, context=self._context, real_path=real_path), source),
            self._options,
            self._context,
            [default_shell()],
            self._original,
            {**variables, "SPOOLD_ATTEMPT": str(self._attempt), "SPOOLD_SLOT": str(slot)},
            accepted_at=self._read_at,
        )
        return partial(self._begin, launch, payload)

    def _begin(self, launch: Launch, payload: bytes, outputs: dict[int, int]) -> int:
        runner = self._idle.pop() if self._idle else RunnerHandle(self.pool.loop, self._idle)
        runner.begin(launch, payload, outputs, partial(self._attempt_ended, runner))
        return runner.pid

    def _attempt_ended(self, runner: RunnerHandle, result: Result) -> None:
        if self.is_cancelled or self.pool.is_stopped:  # or ending its tree would wait for it
            runner.close()
        if result.ending == "postponed":
            self.exited(OSError(errno.EAGAIN, result.problem))
            return
        self._result = result
        code = 1 if result.exit_code is None and result.signal is None else result.exit_code
        self.exited(Outcome(code, result.signal, result.ending == "timeout"))

    def ended(self, outcome: Outcome) -> None:
        result = self._result or Result("error", self.error.strerror if self.error else None)
        self._result = None
        if self.is_cancelled:
            result = Result("cancel", note=result.note)
        elif self.pool.is_aborted:
            result = Result("stop", note=result.note)
        state, reason, pause = retry.judge(
            result, self._options, self._attempt - 1, not self.pool.is_stopped
        )
        is_retried = pause is not None
        if self._is_quiet and (is_retried or state == State.SUCCEEDED):
            self.capture.forget()
        self.capture.write()
        if result.note:
            self.pool.outlet.tell(f"{self._label()}: {result.note}")
        if not is_retried:
            tries = f" ({self._attempt} attempts)" if self._attempt > 1 else ""
            self._over(state, self._label(), reason + tries if reason else None)
            return
        if not self._is_quiet:
            self.pool.outlet.tell(f"{self._label()}: {reason}; retrying in {duration(pause or 0)}")
        self.pool.add(self, pause or 0)

    def _label(self) -> str:
        if self._member.file:
            return self._member.name
        line = os.fsdecode(self._member.source)
        return f"{self._member.name} ({line[:_SHOWN]}{'...' if line[_SHOWN:] else ''})"
