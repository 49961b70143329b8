"""`spoold xargs`: a drop-in for GNU xargs."""

import os
import signal
import sys
from contextlib import suppress
from functools import partial

from spoold.errors import Refusal, WrongUsage
from spoold.fanout.outlet import STDERR
from spoold.fanout.pool import Pool
from spoold.fanout.pool_job import Outcome
from spoold.gnu import flags
from spoold.gnu.command import Command, Spawn, Spawner
from spoold.gnu.input import open_input, read_chunks
from spoold.gnu.xargs.lines import command_lines
from spoold.gnu.xargs.options import FLAGS, XargsOptions
from spoold.gnu.xargs.trace import traced

HELP = f"""\
Usage: spoold xargs [OPTION]... [COMMAND [ARGUMENT]...]

Run COMMAND (default: echo) with more arguments read from stdin, as GNU xargs does.

Options:
  -0, --null                items end with a NUL, and quotes are plain text
  -a, --arg-file FILE       read FILE, and leave stdin to the commands
  -d, --delimiter BYTE      items end with BYTE, and quotes are plain text
  -E END, -e[END], --eof[=END]
                            stop reading at the item END
  -I TEXT, -i[TEXT], --replace[=TEXT]
                            one command a line, with the line in place of TEXT (default: {{}})
  -L N, -l[N], --max-lines[=N]
                            at most N lines a command
  -n, --max-args N          at most N items a command
  -P, --max-procs N         at most N commands at once (default: 1; 0: no limit)
  -r, --no-run-if-empty     run nothing if there are no items
  -s, --max-chars N         at most N bytes a command line (default: 131072)
  -t, --verbose             show each command on stderr as it starts
  -x, --exit                fail if the items that -n asks for do not fit in -s
  --process-slot-var NAME   set NAME to each command's slot, counted from 0
{flags.SHARED_HELP}
Exit status:
  0    every command succeeded
  123  a command failed
  124  a command exited with 255
  125  a command was killed by a signal
  126  the command could not be run
  127  the command was not found
  1    any other error, apart from 69 (no daemon) and 77 (not allowed)

Example:
  find . -name '*.log' -print0 | spoold xargs -0 -n1 -P8 gzip
"""

_SOME_FAILED, _GAVE_UP, _KILLED = 123, 124, 125


def main(argv: list[str]) -> int:
    """Run the commands that `argv` and the input describe, and return the exit status."""
    try:
        given, command = flags.parse("xargs", FLAGS, argv)
        if "--help" in dict(given):
            sys.stdout.write(HELP)
            return 0
        options = XargsOptions(given)
    except WrongUsage as error:
        error.status = Refusal.status  # as in GNU xargs
        raise
    command = command or [b"echo"]
    source = open_input(options.file)
    with Pool(options.jobs, flags.lender(dict(given))) as pool:
        run = _XargsRun(Spawner(pool, Command.kill_after), options)
        for warning in options.warnings:
            pool.outlet.tell(warning)
        for number, step in ((signal.SIGUSR1, 1), (signal.SIGUSR2, -1)):
            pool.loop.on_signal(number, partial(_resize, pool, step))
        chunks = read_chunks(pool, source)
        put_back = partial(_put_back, source)
        for line in command_lines(command, options, chunks, pool.outlet.tell, put_back):
            pool.start(_XargsCommand(run, line))
    return run.status


def _resize(pool: Pool, step: int) -> None:
    pool.jobs = max(pool.jobs + step, 1)


def _put_back(source: int, length: int) -> None:
    """Leave the last `length` bytes for whoever reads the file next. A pipe cannot do that."""
    with suppress(OSError):
        os.lseek(source, -length, os.SEEK_CUR)


class _XargsRun:
    """What the commands of one xargs share."""

    def __init__(self, reaper: Spawner, options: XargsOptions) -> None:
        self.reaper = reaper
        self.options = options
        self.status = 0

    def give_up(self, status: int, message: str) -> None:
        if self.status <= _SOME_FAILED:  # the first reason to give up is the one that counts
            self.status = status
        self.reaper.pool.outlet.tell(message)
        self.reaper.pool.stop()


class _XargsCommand(Command):
    """One command line, whose end sets the exit status of xargs as in GNU's."""

    def __init__(self, run: _XargsRun, line: list[bytes]) -> None:
        super().__init__(run.reaper)
        self._run = run
        self._line = line

    def describe(self) -> tuple[str, str]:
        return os.path.basename(os.fsdecode(self._line[0])), os.fsdecode(traced(self._line)[:-1])

    def launch(self) -> Spawn:
        options = self._run.options
        if options.traces:
            self.pool.outlet.write(STDERR, traced(self._line))
        variables = {options.slot_variable: str(self.slot - 1)} if options.slot_variable else {}
        return Spawn(self._line, variables, stdin=None if options.file == b"-" else 0)

    def ended(self, outcome: Outcome) -> None:
        if not outcome.failed or self.pool.is_aborted:
            return
        program = os.fsdecode(self._line[0])
        if self.error:
            self._run.give_up(outcome.exit_code or 1, f"{program}: {self.error.strerror}")
        elif outcome.signal:
            self._run.give_up(_KILLED, f"{program}: terminated by signal {outcome.signal}")
        elif outcome.exit_code == 255:
            self._run.give_up(_GAVE_UP, f"{program}: exited with status 255; aborting")
        else:
            self._run.status = self._run.status or _SOME_FAILED
