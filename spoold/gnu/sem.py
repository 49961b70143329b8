"""`spoold sem`: a drop-in for GNU sem, which is another name for `parallel --semaphore`."""

import sys

from spoold.gnu import flags, parallel

HELP = f"""\
Usage: spoold sem [OPTION]... [COMMAND]...

Wait for a place in a counting semaphore, and then run COMMAND in a shell in the background, as GNU
sem does. Both tools count the same semaphores, which are in ~/.parallel/semaphores.

Options:
  -j, --jobs N              let N commands run at once, or N%, +N or -N of the CPUs (default: 1)
  --id NAME                 the semaphore's name (default: that of the terminal on stdin)
  --fg                      wait for COMMAND to end
  --bg                      return once COMMAND has started (the default)
  --wait                    run nothing, and wait until no command has the semaphore
  --st, --semaphoretimeout SECONDS
                            run COMMAND anyway after this long; if it is negative, give up
{flags.SHARED_HELP}
The options of `spoold parallel` that bear on one job apply too, such as -u, -q and --timeout.

Exit status:
  0    COMMAND has started; with --fg, its own status instead
  1    the time to wait is up
  255  any other error, apart from 69 (no daemon) and 77 (not allowed)

Example:
  for file in *.log; do spoold sem -j4 --id logs gzip "$file"; done
  spoold sem --id logs --wait
"""


def main(argv: list[str]) -> int:
    """Run the command that `argv` describes, and return the exit status."""
    if "--help" in argv[:1]:
        sys.stdout.write(HELP)
        return 0
    return parallel.main(["--semaphore", *argv])
