"""Finding the tasks whose submitted file has been edited since, so that `retry` can refuse them.

The caller reads the files, and the daemon never does. So nobody learns of a file that they could
not read, and a file that does not answer holds up only the one who asked.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from functools import lru_cache

from spoold.errors import Refusal
from spoold.model import batch, script
from spoold.protocol.queries import ListOriginals, OriginalFile, OriginalsPage, Resumable


def digest(text: bytes) -> str:
    return hashlib.blake2b(text, digest_size=16).hexdigest()


class Files:
    """Compares tasks with their files. It keeps the last one read, which a batch's lines share."""

    def __init__(self, ask: Callable[[ListOriginals], OriginalsPage]) -> None:
        self._ask = ask
        self._digests = lru_cache(maxsize=1)(_digests)

    def objections(self, ids: list[int]) -> dict[int, str]:
        """Return why each of these tasks or batches that would run stale text is not retried."""
        found: dict[int, str] = {}
        for original in self._originals(ids):
            if original.asked not in found and (change := self._change(original)):
                found[original.asked] = (
                    f"{change}. Submit it again, or run the old text with: "
                    f"spoold retry --as-submitted {original.asked}"
                )
        return found

    def require_current(self, resumable: Resumable) -> None:
        """Refuse a retry that would resume skipped work whose text has changed."""
        changes = map(self._change, self._originals(resumable.ids, only_skipped=True))
        if change := resumable.changed_job or next(filter(None, changes), None):
            raise Refusal(
                f"{change}, which this retry would resume. "
                "Submit it again, or run the old text with: spoold retry --as-submitted"
            )

    def _originals(self, ids: list[int], only_skipped: bool = False) -> Iterator[OriginalFile]:
        request = ListOriginals(ids, 0, only_skipped)
        while request.ids:
            page = self._ask(request)
            yield from page.originals
            request = ListOriginals(page.ids_left, page.after, only_skipped)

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
