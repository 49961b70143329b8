"""How many rows of arguments each job gets."""

import math
from collections.abc import Iterable, Iterator

from spoold.errors import Refusal
from spoold.gnu.parallel.options import ParallelOptions
from spoold.gnu.parallel.sources import Row
from spoold.gnu.parallel.template import MAX_COMMAND, Template


def grouped(
    rows: Iterable[Row], options: ParallelOptions, template: Template, jobs: int
) -> Iterator[list[Row]]:
    """Yield the rows of each job: as many as were asked for, or as fit in a command.

    Under -m and -X, the rows that are left for the last command are spread over `jobs` commands.
    """
    if options.shuffles:
        import random

        rows = list(rows)
        random.shuffle(rows)
    size = options.rows_per_job
    group: list[Row] = []
    length = 0
    for row in rows:
        if not size:
            yield []
            continue
        length += template.growth(row) if group else 0
        if group and (len(group) == size or length >= options.full_command):
            yield group
            group = []
        if not group:
            if not template.fits(row):
                raise Refusal(f"command line too long: the limit is {MAX_COMMAND:,} bytes.")
            length = template.length(row) if size > 1 else 0
        group.append(row)
        if len(group) == size and not options.spreads:  # the next row may be long in coming
            yield group
            group = []
    if group:
        share = math.ceil(len(group) / jobs) if options.spreads else len(group)
        yield from (group[start : start + share] for start in range(0, len(group), share))
