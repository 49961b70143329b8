"""How an attempt ended, from what its wrapper wrote and from what Slurm says."""

import re
import signal
from typing import cast

from spoold.backends.slurm.squeue_poller import ENDS, SqueueEntry
from spoold.model.launch import Cause, Result

LONGEST = 8192

_RESULT = re.compile(
    r"(exit|timeout|cancel|error|lost|spoilt) (-|\d{1,3}) (-|\d{1,2}) (\d{1,12})\n(.*)", re.DOTALL
)


def parse(text: bytes, ended_at: float) -> Result | None:
    """Read a result file: the ending, exit code, signal and hundredths of a second; then a note."""
    if not (match := _RESULT.fullmatch(text.decode(errors="backslashreplace"))):
        return None
    ending, remark = cast(Cause, match[1]), match[5].strip() or None
    if ending == "error":
        return Result(ending, remark, ended_at=ended_at)
    code, number = (None if field == "-" else int(field) for field in match.group(2, 3))
    if ending == "exit" and code is None and number is None:
        return None
    result = Result(ending, None, code, number, ended_at, int(match[4]) / 100, note=remark)
    if match[1] == "spoilt":  # a script that ran in place was overwritten meanwhile
        return result._replace(ending="exit", problem=remark, note=None)
    return result


def needs_slurm(result: Result) -> bool:
    """Tell whether Slurm may have ended the task, and so must be asked why."""
    was_killed = result.ending == "exit" and result.signal in (signal.SIGTERM, signal.SIGKILL)
    return was_killed or result.ending == "lost"


def explained(result: Result | None, job_id: str | None, entry: SqueueEntry | None) -> Result:
    """Return the result of a job that Slurm has ended or no longer has, and that may have run."""
    state = entry.state if entry else None
    if state == "OUT_OF_MEMORY":
        killed = result or Result("exit")
        return killed._replace(
            ending="exit", exit_code=None, signal=signal.SIGKILL, out_of_memory=True
        )
    if result and result.ending == "exit" and state in (None, "COMPLETED", "FAILED"):
        return result
    if result and state in (None, "COMPLETED", "FAILED"):
        fate = "was ended from outside"
    else:
        fate = ENDS[state] if state else "is no longer known to Slurm, and left no result"
    job = f"Slurm job {job_id}" if job_id else "its Slurm job"
    return (result or Result("lost"))._replace(ending="lost", problem=f"{job} {fate}")


def never_began(job_id: str, entry: SqueueEntry | None, directory: str) -> Result:
    """Return the result of a job that is over, and that surely did not run its task."""
    if not entry:
        return Result("lost", f"Slurm lost job {job_id} before it began")
    if entry.state not in ("COMPLETED", "FAILED"):
        return Result("lost", f"Slurm job {job_id} {ENDS[entry.state]} before it began")
    if not entry.node:
        return Result("error", f"Slurm failed job {job_id}: {entry.reason}")
    return Result(
        "error",
        f"Slurm job {job_id} failed on {entry.node} ({entry.reason}). "
        f"Does that node have bash, and can the task's user reach {directory} there?",
    )
