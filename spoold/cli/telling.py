"""spoold's own lines on stderr."""

import sys

from spoold.reporting.text import printable


def tell(message: str) -> None:
    """Print one line, which a terminal will show and not obey, whatever names are in it."""
    print(f"spoold: {printable(message)}", file=sys.stderr, flush=True)
