"""What follows from the result of an attempt: the task's final state, or another attempt."""

import signal
from typing import NamedTuple

from spoold.model.launch import Result
from spoold.model.options import Options
from spoold.model.task import RETRIED, State
from spoold.reporting import text

_MOST_DOUBLINGS = 20


class Verdict(NamedTuple):
    state: State
    reason: str | None = None  # none unless something has gone wrong
    pause: float | None = None  # seconds until the next attempt; none if there is to be none


def judge(result: Result, options: Options, retries_used: int, may_retry: bool = True) -> Verdict:
    """Return the state that an attempt ends in, and whether the task is tried again."""
    state, reason = _state(result, options.timeout)
    if may_retry and state in RETRIED and retries_used < options.retries:
        doublings = min(retries_used, _MOST_DOUBLINGS)
        return Verdict(state, reason, options.retry_delay * (1 << doublings))
    return Verdict(state, reason)


def _state(result: Result, timeout: float) -> tuple[State, str | None]:
    match result.ending:
        case "exit" if result.problem:
            return State.FAILED, result.problem
        case "exit" if result.exit_code == 0:
            return State.SUCCEEDED, None
        case "exit" if result.exit_code is None and result.signal is None:
            return State.RELEASED, None
        case "exit":
            return State.FAILED, _how_it_ended(result)
        case "timeout":
            limit = f" of {text.duration(timeout)}" if timeout else ""
            detail = f"; {result.problem}" if result.problem else ""
            return State.TIMED_OUT, f"it ran past its timeout{limit}{detail}"
        case "cancel" | "postponed":
            return State.CANCELLED, result.problem or "it was cancelled while it ran"
        case "stop":
            return State.INTERRUPTED, result.problem or "it was stopped before it had ended"
        case "error":
            return State.FAILED, f"it could not start: {result.problem}"
        case "lost":
            return State.INTERRUPTED, result.problem


def _how_it_ended(result: Result) -> str:
    if result.signal is None:
        how = f"exit status {result.exit_code}"
    else:
        names = {int(number): number.name for number in signal.Signals}
        how = f"killed by {names.get(result.signal, 'a signal')} ({result.signal})"
    return f"{how}: the kernel killed it for lack of memory" if result.out_of_memory else how
