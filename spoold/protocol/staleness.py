"""Finding the tasks whose submitted file has been edited since, so that `retry` can refuse them.

The caller reads the files, and the daemon never does. So nobody learns of a file that they could
not read, and a file that does not answer holds up only the one who asked.
"""

import hashlib
import os
import stat
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from spoold.errors import Refusal
from spoold.model import batch, script
from spoold.protocol.messages import Request
from spoold.protocol.queries import (
    ListOriginals,
    ListResumable,
    OriginalFile,
    OriginalsPage,
    Resumable,
)


def digest(text: bytes) -> str:
    return hashlib.blake2b(text, digest_size=16).hexdigest()


class Files:
    """Compares tasks with their files. It keeps the last one read, which a batch's lines share."""

    def __init__(self, ask: Callable[[Request[Any]], Any]) -> None:
        self._ask = ask
        self._digests = lru_cache(maxsize=1)(_digests)
        self._skipped_changes: dict[int, str | None] = {}  # by task or batch, once it is compared

    def objections(self, ids: list[int]) -> dict[int, str]:
        """Return why each of these tasks or batches that would run stale text is not retried."""
        changes = self._changes(ListOriginals(ids))
        others = [each for each in ids if each not in changes]
        if self._resumed_change(others):  # that is rare, so only now is each asked about alone
            for each in others:
                if change := self._resumed_change([each]):
                    changes[each] = f"{change}, which the retry of {each} may resume"
        remedy = "Submit it again, or run the old text with: spoold retry --as-submitted"
        return {each: f"{change}. {remedy} {each}" for each, change in changes.items()}

    def _resumed_change(self, ids: list[int]) -> str | None:
        """Return a change to any of the skipped work that a retry of these may resume."""
        resumable: Resumable = self._ask(ListResumable(ids))
        known = self._skipped_changes
        new = [each for each in resumable.ids if each not in known]
        known |= dict.fromkeys(new) | self._changes(ListOriginals(new, only_skipped=True))
        return resumable.changed_job or next(filter(None, map(known.get, resumable.ids)), None)

    def _changes(self, request: ListOriginals) -> dict[int, str]:
        """Return the first change for each id that has any."""
        found: dict[int, str] = {}
        while request.ids:
            page: OriginalsPage = self._ask(request)
            for original in page.originals:
                if original.asked not in found and (change := self._change(original)):
                    found[original.asked] = change
            request = replace(request, ids=page.ids_left, after=page.after)
        return found

    def _change(self, original: OriginalFile) -> str | None:
        label, path = original.label, original.path
        try:
            current = self._digests(path, original.is_line)
        except OSError as error:
            return f"{path} cannot be compared with {label}: {error.strerror}"
        if current is None or original.digest in current:
            return None
        return f"{path} no longer has the text of {label}"


def _digests(path: str, by_line: bool) -> set[str] | None:
    """Return the digest of a file, or of each of its lines. None means that there is no file."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):  # a pipe was read, and has no text to compare
            return None
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
            text = file.read(script.MAX_SIZE + 1) or b""
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not by_line:
        return {digest(text)}
    try:
        return {digest(line.source) for line in batch.members(path, text)}
    except Refusal:  # it was sound when it was submitted
        return set()
