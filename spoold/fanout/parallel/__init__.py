"""`spoold parallel`: a drop-in for the part of GNU parallel that cron scripts use."""

import os
import sys

from spoold.errors import Refusal, WrongUsage
from spoold.fanout import flags
from spoold.fanout.parallel import sources
from spoold.fanout.parallel.jobs import Jobs
from spoold.fanout.parallel.options import FLAGS, Options
from spoold.fanout.parallel.template import Template
from spoold.fanout.pool import Pool

HELP = f"""\
Usage: spoold parallel [OPTION]... [COMMAND]... [::: ARGUMENT... | :::: FILE...]...

Run COMMAND in a shell once for each argument, as GNU parallel does. The arguments are the lines
of stdin unless a source is given. With no COMMAND, each argument is a command.

Sources:
  ::: ARGUMENT...           these arguments; several sources give every combination
  :::: FILE...              the lines of each file; - is stdin
  :::+ and ::::+            the same, but in step with the source before

Replacement strings:
  {{}}                        the argument; appended if COMMAND has no replacement string
  {{.}} {{/}} {{//}} {{/.}}         no extension; base name; directory; base name with no extension
  {{N}} {{N.}} {{N/}} ...         the same of the Nth source or column
  {{#}} {{%}}                   the job's number; its slot

Options:
  -0, --null                arguments end with a NUL
  -a, --arg-file FILE       the same as :::: FILE
  -d, --delimiter TEXT      arguments end with TEXT
  -I TEXT                   use TEXT in place of {{}}
  -j, --jobs N              N at once, or N%, +N or -N of the CPUs, or 0 for as many as can be
                            (default: the CPUs, or the queue's slots)
  -k, --keep-order          print output in the order of the input
  -n, --max-args N          N arguments a job
  -N N                      the same, and repeat the text that touches {{}} for each
  -q, --quote               quote COMMAND's words, so that the shell does not read them
  -r, --no-run-if-empty     skip blank arguments
  --group                   print each job's output when it ends (the default)
  -u, --ungroup             let output through as it is written
  --line-buffer             let output through a line at a time
  --tag                     begin each line of output with the job's arguments
  --colsep REGEX            cut each argument into columns
  --trim n|l|r|lr           cut white space from neither, the left, the right or both ends
  --halt WHEN,EVENT=N[%]    stop "now" or "soon" after N jobs "fail", "success" or are "done"
  --joblog [+]FILE          log each job to FILE; + adds to it
  --retries N               try a job up to N times in all
  --timeout DURATION        end a job that runs longer
  --delay DURATION          wait this long between starts
  --dry-run                 print the commands and run nothing
  --bar, --eta              show progress on stderr; all input is read first
  --will-cite               accepted, and does nothing
{flags.SHARED_HELP}
Exit status:
  0      every job succeeded
  1-100  that many failed; under --halt, the job's own status or the percentage
  101    more than 100 failed
  255    any other error, apart from 69 (no daemon) and 77 (not allowed)

Example:
  spoold parallel -j8 gzip {{}} ::: *.log
"""


class _Error(Refusal):
    """Any lower status would be read as a count of failed jobs."""

    status = 255


def main(argv: list[str]) -> int:
    try:
        return _run(argv)
    except BrokenPipeError:
        raise
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        raise _Error(f"{where}{error.strerror}") from None
    except Refusal as refusal:
        if refusal.status in (Refusal.status, WrongUsage.status):
            raise _Error(str(refusal)) from None
        raise


def _run(argv: list[str]) -> int:
    given, words = flags.parse("parallel", FLAGS, argv)
    if "--help" in dict(given):
        sys.stdout.write(HELP)
        return 0
    options = Options(given)
    command, inputs = sources.split_command(words, options.files)
    template = Template(command, options.placeholder, options.quotes_words, options.repeats_context)
    lender = None if options.is_dry_run else flags.lender(dict(given))
    with Pool(options.jobs, lender, 0 if options.is_dry_run else options.delay) as pool:
        rows = sources.rows(inputs, options, pool.chunks)
        Jobs(pool, options, template).run(sources.grouped(rows, options.rows_a_job, template.fits))
    return options.halt.status
