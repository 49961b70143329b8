"""One task of `spoold run`, through all its attempts."""

import os
from collections.abc import Callable
from functools import partial

from spoold.config.file import default_shell
from spoold.fanout.capture import Capture
from spoold.fanout.child import Child, Starter
from spoold.fanout.pool_job import Outcome
from spoold.fanout.reaper import Reaper
from spoold.fanout.run.plan import Step
from spoold.fanout.run.supervision import Answer, Supervision
from spoold.model import launching, retry
from spoold.model.launch import Launch, Result
from spoold.model.task import Body, Context, Spec, State
from spoold.reporting.text import duration

_SHOWN = 60  # characters of a line, in the summary


class ForegroundTask(Child):
    """Hands each attempt to a supervisor, which owns its processes as the daemon's runner does."""

    capture: Capture

    def __init__(
        self,
        reaper: Reaper,
        idle: list[Supervision],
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
        self.weight, self.priority = step.options.weight, step.options.priority
        self.kill_after = step.options.kill_after

    def describe(self) -> tuple[str, str]:
        _, name, file, source, _ = self._member
        return name, (self._original or name) if file else os.fsdecode(source)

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

    def watch(self) -> None:
        """Do nothing, since the supervisor answers for itself and may stay."""

    def _begin(self, launch: Launch, payload: bytes, outputs: dict[int, int]) -> int:
        supervision = self._idle.pop() if self._idle else Supervision(self.reaper, self._idle)
        supervision.begin(launch, payload, outputs, partial(self._answered, supervision))
        return supervision.pid

    def _answered(self, supervision: Supervision, answer: Answer) -> None:
        if self.is_cancelled or self.pool.is_stopped:  # the ending of its tree waits for it too
            supervision.close()
        if isinstance(answer, OSError):
            self.exited(answer)
            return
        self._result = answer
        code = 1 if answer.exit_code is None and answer.signal is None else answer.exit_code
        self.exited(Outcome(code, answer.signal, answer.ending == "timeout"))

    def ended(self, outcome: Outcome) -> None:
        result = self._result or Result("error", self.error.strerror if self.error else None)
        if self.pool.is_aborted or self.is_cancelled:
            result = Result("cancel" if self.is_cancelled else "stop", note=result.note)
        state, reason, pause = retry.judge(
            result, self._options, self._attempt - 1, not self.pool.is_stopped
        )
        self._result, is_retried = None, pause is not None
        if self._is_quiet and (is_retried or state == State.SUCCEEDED):
            self.capture.forget()
        self.capture.write()
        if result.note:
            self.pool.outlet.tell(f"{self._label()}: {result.note}")
        if not is_retried:
            tries = f" ({self._attempt} attempts)" if self._attempt > 1 else ""
            self._over(state, self._label(), reason and reason + tries)
            return
        if not self._is_quiet:
            self.pool.outlet.tell(f"{self._label()}: {reason}; retrying in {duration(pause or 0)}")
        self.pool.add(self, pause or 0)

    def _label(self) -> str:
        if self._member.file:
            return self._member.name
        line = os.fsdecode(self._member.source)
        return f"{self._member.name} ({line[:_SHOWN]}{'...' if line[_SHOWN:] else ''})"
