"""The two workloads of examples/, at full length."""

from functools import partial

from benchmarks import method
from tests.rigs.manual import PROJECT

WINDOW, STAGES = PROJECT / "examples/rolling-window", PROJECT / "examples/two-stages"


def run():
    with method.scratch_daemon() as daemon:
        daemon.start("slots = 10")
        method.write_scripts(daemon, 99, lambda each: daemon.traced(each, "sleep 5"))
        commands = {
            "bash FIFO loop": f"{WINDOW}/original.sh",
            "cp, spoold wait": 'cp jobs/* "$SPOOLD_ROOT/spool/"; spoold wait',
        }
        samples = {name: [method.timed(daemon, command)] for name, command in commands.items()}
        assert (daemon.peak(), len(daemon.started()), len(set(daemon.started()))) == (10, 99, 99)
        method.report("Rolling window: 99 tasks of 5 s on 10 slots, in s", samples, digits=2)

        daemon.reload("slots = 4")
        commands = {
            "bash workers": f"{STAGES}/original.sh",
            "spoold run": f"spoold run --quiet -j 4 {STAGES}/stages.tasks",
            "spoold shell": f"{STAGES}/shell.sh",
            "cp, spoold wait": f'cp {STAGES}/stages.tasks "$SPOOLD_ROOT/spool/"; spoold wait',
        }
        contenders = {name: partial(method.timed, daemon, each) for name, each in commands.items()}
        samples = method.interleave(contenders, rounds=3)
        method.report("Two stages on 4 slots, in s", samples, digits=2)
