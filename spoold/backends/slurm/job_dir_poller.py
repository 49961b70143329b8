"""Reading the news of a job from its directory. All that is here may block."""

import os
import time
from typing import NamedTuple

from spoold.backends.slurm import job_dir, results
from spoold.backends.slurm.job_dir import JobDir
from spoold.backends.slurm.mirror import AT_ONCE, OutputMirror
from spoold.backends.slurm.receipt import Receipt
from spoold.model.launch import Result
from spoold.process import work


class JobDirState(NamedTuple):
    """What one poll found."""

    is_withdrawn: bool = False
    has_begun: bool = False  # or may have, if the directory is gone
    has_printed: bool = False  # since the last poll
    is_behind: bool = False  # there is more output to copy
    result: Result | None = None  # only once all the output is copied
    complaint: str | None = None  # the last line of Slurm's log of the job, if we may give it up


class JobDirPoller:
    """Copies a job's output as it comes, and then reads its result."""

    def __init__(self, receipt: Receipt) -> None:
        self._receipt = receipt
        self._job_dir = JobDir(receipt.folder, receipt.uid)
        self._mirror = OutputMirror(self._job_dir, receipt.output, receipt.max_output)

    def poll(self, withdraw: bool) -> JobDirState:
        """Return how far the job is. With `withdraw`, a task that has not begun never will."""
        names = self._job_dir.names()
        if "withdrawn" in names or (withdraw and "ticket" in names):
            if self._job_dir.withdraw():
                return JobDirState(is_withdrawn=True, complaint=self._complaint())
        elif "ticket" in names:
            return JobDirState()
        # The result first: the output that is there after it is all there will be.
        result = self._result() if "result" in names else None
        copied = self._mirror.copy(self._job_dir.names())
        if copied >= AT_ONCE:
            return JobDirState(has_begun=True, has_printed=True, is_behind=True)
        complaint = self._complaint() if withdraw else None
        return JobDirState(
            has_begun=True, has_printed=copied > 0, result=result, complaint=complaint
        )

    def finish(self, result: Result) -> Result:
        """Secure the output and what the script saved, and return the result with notes on them."""
        saved = job_dir.keep_savings(self._receipt.folder, self._receipt.script)
        result = self._mirror.finish(result)
        return work.noted(result, saved) if saved else result

    def _complaint(self) -> str | None:
        with self._job_dir.open("slurm.log") as file:
            text = file.read(results.LONGEST).decode(errors="backslashreplace") if file else ""
        return text.strip().rpartition("\n")[2] or None

    def _result(self) -> Result | None:
        with self._job_dir.open("result") as file:
            if not file:
                return None
            # We may have been away when it ended, but another machine's clock may be wrong.
            written_at = os.fstat(file.fileno()).st_mtime
            ended_at = min(max(written_at, self._receipt.issued_at), time.time())
            return results.parse(file.read(results.LONGEST), ended_at)
