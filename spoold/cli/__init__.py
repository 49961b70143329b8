"""The command line: parse, call, print. Only the command that was asked for is loaded."""

import gc
import os
import signal
import sys
from typing import NoReturn

from spoold.cli.dying import die_of
from spoold.cli.telling import tell
from spoold.errors import BadConfig, Refusal
from spoold.reporting.text import os_error

# These take GNU's options, which click cannot parse, and start sooner without it.
DROP_INS = ("xargs", "parallel", "sem")


def main() -> NoReturn:
    """Run the command that this program's name and arguments ask for, and exit."""
    if sys.getfilesystemencoding() != "utf-8" or None in (sys.stdin, sys.stdout, sys.stderr):
        _start_again()
    gc.set_threshold(20_000)  # the imports make no garbage, and looking for it would slow the start
    try:
        status = _run(sys.argv[1:])
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)  # Python's own exit would spend 2 ms on freeing objects
    except Refusal as refusal:
        tell(str(refusal))
        status = refusal.status
    except KeyboardInterrupt:
        die_of(signal.SIGINT)
    except BrokenPipeError:
        die_of(signal.SIGPIPE)
    except OSError as error:
        tell(os_error(error))
        status = 1
    except ModuleNotFoundError as error:
        tell(f"this Python lacks the module {error.name}. Install it, or use another Python.")
        status = BadConfig.status
    sys.exit(status)


def _start_again() -> NoReturn:
    """Run this program again in UTF-8 mode, and with all three standard streams open.

    Names pass between processes as text, so all must spell bytes the same way. And the number of a
    standard stream that was closed must not go to a descriptor of our own.
    """
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def _run(arguments: list[str]) -> int:
    name = os.path.basename(sys.argv[0])
    if name == "spoold-cron":
        from spoold.cli import cron

        return cron.main(arguments)
    if name in DROP_INS or (arguments and arguments[0] in DROP_INS):
        from spoold.cli import drop_ins

        if name in DROP_INS:
            return drop_ins.run_as_link(name, arguments)
        return drop_ins.run(arguments[0], arguments[1:])
    from spoold.cli import group

    return group.run(arguments)
