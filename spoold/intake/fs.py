"""The calls of `os` that intake makes on files, marked as `blocking`.

On a mount whose server is gone each of them waits for ever, `fstat` and `close` too. So intake
touches a file only through these, or within a function that is marked as a whole.
"""

import os
from collections.abc import Generator
from itertools import islice

from spoold.system.io_thread import blocking

_PIECE = 500

close = blocking(os.close)
fchown = blocking(os.fchown)
fstat = blocking(os.fstat)
fsync = blocking(os.fsync)
lexists = blocking(os.path.lexists)
lstat = blocking(os.lstat)
pread = blocking(os.pread)
rmdir = blocking(os.rmdir)
sameopenfile = blocking(os.path.sameopenfile)
stat = blocking(os.stat)
unlink = blocking(os.unlink)


@blocking
def listdir(directory: int) -> list[str]:
    return os.listdir(directory)


def entries(directory: int) -> Generator[tuple[str, bool], None, None]:
    """Yield each name in a directory, and whether it is a directory's. It is read in pieces."""
    listing = blocking(lambda: os.scandir(directory))()

    @blocking
    def read_piece() -> list[tuple[str, bool]]:
        return [(each.name, each.is_dir(follow_symlinks=False)) for each in islice(listing, _PIECE)]

    try:
        while piece := read_piece():
            yield from piece
    finally:
        blocking(listing.close)()
