"""How many no-op scripts a second each tool gets through."""

import os
from functools import partial

from benchmarks import method

TASKS = 2000

SLOT_LOOP = 'eval "$(spoold shell -j 4 {})"; for s in jobs/*; do spoold_slot; "$s" & done; wait'
GO_LOOP = 'eval "$(spoold shell -j 4 {})"; for s in jobs/*; do spoold_go "$s"; done; spoold_wait'
LIST = r"printf '%s\n' jobs/* | "
COMMANDS = {
    "bash FIFO loop": "set -- 4 jobs/*" + method.FIFO_LOOP,
    "xargs -P4": LIST + "xargs -n1 -P4 sh",
    "GNU parallel": LIST + "parallel --will-cite -j4 sh",
    "task-spooler": """
        export TS_SOCKET=$PWD/ts TMPDIR=$(mktemp -d -p "$PWD") TS_SLOTS=4
        for s in jobs/*; do tsp "$s"; done
        while tsp | grep -qE 'queued|running'; do sleep 0.01; done; tsp -K
    """,
    "cp, spoold wait": 'cp jobs/* "$SPOOLD_ROOT/spool/"; spoold wait',
    "spoold xargs": LIST + "spoold xargs -n1 -P4 sh",
    "spoold xargs --queue": LIST + "spoold xargs --queue default -n1 -P4 sh",
    "spoold_slot": SLOT_LOOP.format(""),
    "spoold_slot --queue": SLOT_LOOP.format("--queue default"),
    "spoold_go": GO_LOOP.format(""),
    "spoold_go --queue": GO_LOOP.format("--queue default"),
    "spoold parallel": LIST + "spoold parallel -j4 sh",
}


def rate(daemon, command):
    """Return the tasks a second of one run of a command."""
    os.sync()  # or one contender's syncs would pay for another's writes
    seconds = method.timed(daemon, command)
    method.require_each_ran_once(daemon, TASKS)
    return TASKS / seconds


def run():
    with method.scratch_daemon() as daemon:
        daemon.start("slots = 4")
        method.write_no_ops(daemon, TASKS)
        samples = method.interleave({n: partial(rate, daemon, c) for n, c in COMMANDS.items()})
    title = f"{TASKS:,} no-op scripts on 4 slots, in tasks a second"
    method.report(title, samples, against=list(COMMANDS)[:3])
