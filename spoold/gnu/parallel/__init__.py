"""`spoold parallel`: a drop-in for the part of GNU parallel that scripts on one host use."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress

from spoold.errors import Refusal, WrongUsage
from spoold.fanout.pool import Pool
from spoold.gnu import flags
from spoold.gnu.input import read_chunks
from spoold.gnu.parallel import profile, semaphore, shell, sources
from spoold.gnu.parallel.blocks import Blocks
from spoold.gnu.parallel.grouping import grouped
from spoold.gnu.parallel.jobs import Input, Jobs
from spoold.gnu.parallel.options import FLAGS, SEMAPHORE_FLAGS, ParallelOptions
from spoold.gnu.parallel.results import Results
from spoold.gnu.parallel.template import Template
from spoold.gnu.parallel.usage import HELP
from spoold.reporting.text import os_error

_ERROR = 255  # any lower status would be read as a count of failed jobs


def main(argv: list[str]) -> int:
    """Run the jobs that `argv` describes, and return the exit status."""
    try:
        return _run(argv)
    except BrokenPipeError:
        raise
    except OSError as error:
        refusal = Refusal(os_error(error))
    except Refusal as error:
        refusal = error
    if refusal.status in (Refusal.status, WrongUsage.status):
        refusal.status = _ERROR
    raise refusal


def _run(argv: list[str]) -> int:
    given, words = profile.parse({**FLAGS, **SEMAPHORE_FLAGS}, argv)
    named = dict(given)
    if "--help" in named:
        sys.stdout.write(HELP)
        return 0
    options = ParallelOptions(given)
    shell.check_choice()
    if named.keys() & {spellings.split()[0] for spellings in SEMAPHORE_FLAGS}:
        _set_up_process(options)
        return semaphore.run(given, words, options)
    command, inputs = sources.split_command(words, options)
    _set_up_process(options)
    lender = None if options.is_dry_run else flags.lender(named)
    with Pool(options.jobs, lender, 0 if options.is_dry_run else options.delay) as pool:
        _run_jobs(pool, options, command, inputs)
    return options.halt.status


def _set_up_process(options: ParallelOptions) -> None:
    """Apply --tmpdir and --nice to this process. The jobs inherit the niceness."""
    if options.tmpdir:
        if not (os.path.isdir(options.tmpdir) and os.access(options.tmpdir, os.W_OK)):
            raise Refusal(f"--tmpdir: {options.tmpdir} is not a directory that you can write.")
        os.environ["TMPDIR"] = options.tmpdir
    if options.nice:
        with suppress(PermissionError):  # as GNU parallel does: only root may raise a priority
            os.setpriority(os.PRIO_PROCESS, 0, options.nice)


def _run_jobs(
    pool: Pool, options: ParallelOptions, command: list[bytes], inputs: list[sources.InputSource]
) -> None:
    work: Iterable[Input]
    columns: list[bytes] = []
    files: list[bytes] = []
    if options.pipes:
        template = Template(command, options)
        work = (([[b""]], block) for block in Blocks(read_chunks(pool, 0), options))
    else:
        rows = sources.Rows(inputs, options, pool)
        columns, files = rows.column_names, rows.file_names
        options.workdir = rows.numbered(options.workdir)
        options.results = rows.numbered(options.results)
        if options.tag:
            options.tag = rows.numbered(options.tag)
        template = Template([rows.numbered(word) for word in command], options)
        work = ((group, b"") for group in grouped(rows, options, template, pool.jobs))
    results = Results(options, columns, files) if options.results else None
    Jobs(pool, options, template, results).run(work)
