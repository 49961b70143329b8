"""A stream cut at a delimiter."""

from collections.abc import Iterable, Iterator

from spoold.errors import Refusal


class TooLong(Refusal):
    def __init__(self, limit: int) -> None:
        super().__init__(
            f"argument line too long: an item of the input is over {limit:,} bytes. "
            "Check the delimiter."
        )


def records(chunks: Iterable[bytes], delimiter: bytes, limit: int) -> Iterator[bytes]:
    """Yield the records, of at most `limit` bytes each. The last needs no delimiter after it."""
    rest = b""
    for chunk in chunks:
        *whole, rest = (rest + chunk).split(delimiter)
        for record in whole:
            if len(record) > limit:
                raise TooLong(limit)
            yield record
        if len(rest) >= limit + len(delimiter):
            raise TooLong(limit)
    if rest:
        yield rest
