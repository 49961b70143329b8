"""How many no-op scripts a second each tool gets through."""

import os
import subprocess
from functools import partial

from benchmarks import method

TASKS, MANY_TASKS = 2000, 20_000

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


# Loaded into the daemon, it makes each sync 5 ms longer and counts it.
SLOW_SYNC = r"""
    #include <fcntl.h>
    #include <sys/syscall.h>
    #include <unistd.h>
    static int slowly(long call, int fd) {
        int tally = open(TALLY, O_WRONLY | O_APPEND | O_CREAT, 0600);
        write(tally, ".", 1), close(tally), usleep(5000);
        return syscall(call, fd);
    }
    int fsync(int fd) { return slowly(SYS_fsync, fd); }
    int fdatasync(int fd) { return slowly(SYS_fdatasync, fd); }
"""


def rate(daemon, command, tasks=TASKS):
    """Return the tasks a second of one run of a command."""
    os.sync()  # or one contender's syncs would pay for another's writes
    seconds = method.timed(daemon, command)
    method.require_each_ran_once(daemon, tasks)
    return tasks / seconds


def run():
    with method.scratch_daemon() as daemon:
        daemon.start("slots = 4")
        method.write_no_ops(daemon, TASKS)
        samples = method.interleave({n: partial(rate, daemon, c) for n, c in COMMANDS.items()})
    title = f"{TASKS:,} no-op scripts on 4 slots, in tasks a second"
    method.report(title, samples, against=list(COMMANDS)[:3])


def many():
    peers = ["bash FIFO loop", "xargs -P4", "task-spooler"]
    with method.scratch_daemon() as daemon:
        daemon.start("slots = 4")
        method.write_no_ops(daemon, MANY_TASKS)
        names = [*peers, "cp, spoold wait"]
        contenders = {name: partial(rate, daemon, COMMANDS[name], MANY_TASKS) for name in names}
        samples = method.interleave(contenders, rounds=min(method.ROUNDS, 3))
    title = f"{MANY_TASKS:,} no-op scripts on 4 slots, in tasks a second"
    method.report(title, samples, against=peers)


def slow_disk():
    commands = {
        "bash FIFO loop": "set -- 16 jobs/*" + method.FIFO_LOOP,
        "cp, spoold wait": COMMANDS["cp, spoold wait"],
    }
    with method.scratch_daemon() as daemon:
        library, tally = daemon.root / "slow.so", daemon.root / "syncs"
        build = ["gcc", "-shared", "-fPIC", f'-DTALLY="{tally}"', "-o", library, "-xc", "-"]
        subprocess.run(build, input=SLOW_SYNC, text=True, check=True)
        daemon.start("slots = 16", wrapper=["env", f"LD_PRELOAD={library}"])
        method.write_no_ops(daemon, TASKS)
        samples = method.interleave({n: partial(rate, daemon, c) for n, c in commands.items()})
        shared = TASKS * (method.ROUNDS + 1) / tally.stat().st_size
    title = f"{TASKS:,} no-op scripts on 16 slots, where a sync takes 5 ms, in tasks a second"
    method.report(title, samples, against=["bash FIFO loop"])
    print(f"One sync serves {shared:.1f} tasks.")
