"""Looking into a job's folder for news. It may block."""

import os
import time
from typing import NamedTuple

from spoold.backends.slurm import results
from spoold.backends.slurm.folder import Folder
from spoold.backends.slurm.mirror import AT_ONCE, Mirror
from spoold.backends.slurm.receipt import Receipt
from spoold.model.launch import Result


class Sight(NamedTuple):
    is_withdrawn: bool = False
    has_begun: bool = False  # or may have, if the folder is gone
    has_printed: bool = False  # since the last look
    is_behind: bool = False  # there is more output to copy
    result: Result | None = None  # only once all the output is copied
    complaint: str | None = None  # the last line of Slurm's log of the job, if we may give it up


class Lookout:
    def __init__(self, receipt: Receipt) -> None:
        self._issued_at = receipt.issued_at
        self._folder = Folder(receipt.folder, receipt.uid)
        self._mirror = Mirror(self._folder, receipt.output, receipt.max_output)

    def look(self, withdraw: bool) -> Sight:
        names = self._folder.names()
        if "withdrawn" in names or (withdraw and "ticket" in names):
            if self._folder.withdraw():
                return Sight(is_withdrawn=True, complaint=self._complaint())
        elif "ticket" in names:
            return Sight()
        # The result first: the output that is there after it is all there will be.
        result = self._result() if "result" in names else None
        copied = self._mirror.copy(self._folder.names())
        if copied >= AT_ONCE:
            return Sight(has_begun=True, has_printed=True, is_behind=True)
        if result:
            self._mirror.sync()
            if problem := self._mirror.problem:
                result = result._replace(note=f"some of its output could not be kept: {problem}")
        complaint = self._complaint() if withdraw else None
        return Sight(has_begun=True, has_printed=copied > 0, result=result, complaint=complaint)

    def _complaint(self) -> str | None:
        with self._folder.open("slurm.log") as file:
            text = file.read(results.LONGEST).decode(errors="backslashreplace") if file else ""
        return text.strip().rpartition("\n")[2] or None

    def _result(self) -> Result | None:
        with self._folder.open("result") as file:
            if not file:
                return None
            # We may have been away when it ended, but another machine's clock may be wrong.
            ended_at = min(max(os.fstat(file.fileno()).st_mtime, self._issued_at), time.time())
            return results.parse(file.read(results.LONGEST), ended_at)
