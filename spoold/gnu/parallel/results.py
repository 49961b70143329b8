"""--results: each job's output in files of its own, named as GNU parallel names them."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from spoold.errors import WrongUsage
from spoold.fanout.outlet import STDERR, STDOUT
from spoold.fanout.reaper import Reaper
from spoold.gnu.parallel.options import ParallelOptions
from spoold.gnu.parallel.output import JobOutput
from spoold.gnu.parallel.sources import Row
from spoold.gnu.parallel.template import Template, Values

_LONGEST_NAME = 255


class ResultFiles(NamedTuple):
    stdout: bytes
    stderr: bytes
    sequence: bytes  # written last, so that --resume can tell a job that was cut short

    @property
    def are_complete(self) -> bool:
        return os.path.exists(self.stdout) and os.path.exists(self.sequence)


class Results:
    """Says where each job's files go."""

    def __init__(self, options: ParallelOptions, columns: list[bytes], files: list[bytes]) -> None:
        """`columns` and `files` are the names that --header gave to the arguments."""
        self._root = options.results
        self._template = Template([options.results], options, is_command=False)
        # GNU parallel puts the name of a file in place of that of a column.
        names = [rb"\.." if name == b".." else _escaped(name) for name in columns]
        self._labels = files + names[len(files) :]
        if (options.pipes or not options.rows_per_job) and not self._template.has_fields:
            raise WrongUsage(
                "these jobs have no arguments, so each would overwrite the --results of the "
                "last. Put {#} in the name."
            )

    def files(self, rows: list[Row], values: Values) -> ResultFiles:
        if self._template.has_fields:
            path = self._template.render(values)
        else:
            names = [name for row in rows for name in self._names(row)]
            path = b"/".join([self._root, *names]) + b"/"
        if path.endswith(b"/"):
            return ResultFiles(path + b"stdout", path + b"stderr", path + b"seq")
        return ResultFiles(path, path + b".err", path + b".seq")

    def capture(self, reaper: Reaper, rows: list[Row], values: Values) -> JobOutput:
        return _SavedOutput(reaper, self.files(rows, values), values.sequence)

    def _names(self, row: Row) -> list[bytes]:
        """Return a directory for each argument's label and one for its value, sorted by label."""
        numbers = [b"%d" % (index + 1) for index in range(len(self._labels), len(row))]
        pairs = sorted(zip(self._labels + numbers, row, strict=False), key=_by_label)
        return [name for label, value in pairs for name in (label, _escaped(value))]


class _SavedOutput(JobOutput):
    """Writes a job's output to its files as it comes, and prints none of it."""

    def __init__(self, reaper: Reaper, files: ResultFiles, number: int) -> None:
        super().__init__(reaper)
        self._sequence = files.sequence
        self._number = number
        os.makedirs(os.path.dirname(files.stdout) or b".", exist_ok=True)
        with suppress(FileNotFoundError):
            os.unlink(files.sequence)
        self._files = {STDOUT: open(files.stdout, "wb"), STDERR: open(files.stderr, "wb")}  # noqa: SIM115

    def keep(self, stream: int, piece: bytes) -> None:
        self._files[stream].write(piece)
        self._files[stream].flush()

    def forget(self) -> None:
        for file in self._files.values():
            file.close()

    def complete(self) -> None:
        """Close the files, and record that the job has ended."""
        self.forget()
        with open(self._sequence, "wb") as file:
            file.write(b"%d" % self._number)


def _by_label(pair: tuple[bytes, bytes]) -> tuple[float, bytes]:
    number = re.match(rb"\d+", pair[0])
    return float(number[0]) if number else 0, pair[0]


def _escaped(argument: bytes) -> bytes:
    """Return the argument as one file name. One that is too long ends in a hash of the whole."""
    name = argument.replace(b"\\", rb"\\").replace(b"\t", rb"\t").replace(b"/", rb"\_")
    if len(name) <= _LONGEST_NAME:
        return name
    from hashlib import sha256

    return name[: _LONGEST_NAME - 17] + b"-" + sha256(name).hexdigest()[:16].encode()
