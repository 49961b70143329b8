"""The way into `gnu`: running xargs, parallel or sem, as a command or through a link."""

import os
import signal
import sys
from importlib import import_module

from spoold.cli.telling import tell
from spoold.config import environment
from spoold.gnu.flags import Unsupported
from spoold.system.kernel import IGNORED_BY_PYTHON


def run(tool: str, arguments: list[str]) -> int:
    """Load our own version of a tool, run it, and return its exit status."""
    status: int = import_module(f"spoold.gnu.{tool}").main(arguments)
    return status


def run_as_link(tool: str, arguments: list[str]) -> int:
    """Run our own version of a tool, or else, for what that lacks, the real one."""
    try:
        return run(tool, arguments)
    except Unsupported as unsupported:
        if not (real := _further_down(tool)):
            raise
        tell(f"{tool} lacks {unsupported.feature}, so {real} runs instead.")
    for number in IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)
    return os.execve(real, [real, *arguments], environment.original())


def _further_down(tool: str) -> str | None:
    """Return the tool's first program on the PATH after this link that is not spoold too."""
    paths = [os.path.join(directory or ".", tool) for directory in os.get_exec_path()]
    link = os.path.abspath(sys.argv[0])
    # A program before the link may be a wrapper that calls it.
    first = next((n + 1 for n, path in enumerate(paths) if os.path.abspath(path) == link), 0)
    for path in paths[first:]:
        target = os.path.realpath(path)
        is_ours = target == os.path.realpath(link) or os.path.basename(target) == "spoold"
        if not is_ours and os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None
