"""Random trees of waits, locks, weights, fan-outs and pipelines, on one to three slots.

Each leaf writes down its start and its end with the slots that it has. So the trace alone shows
that all ran once, that the cap held, and that no two had one lock. SPOOLD_NESTING_SEEDS=100-400
runs other seeds.
"""

import os
import random
from collections import Counter
from itertools import count

import pytest

from tests.rigs.waiting import until

pytestmark = pytest.mark.slow

FIRST, LAST = map(int, os.environ.get("SPOOLD_NESTING_SEEDS", "1-12").split("-"))
LOCKS = "abcd"  # a task takes only one that comes after all those held round it, so none is refused


class Round:
    """Writes the scripts of one round. Each does one thing at a time, as befits one slot."""

    def __init__(self, daemon, seed):
        self.random = random.Random(seed)
        self.slots = 1 + seed % 3
        self.leaves = {}  # by name: its weight, and its lock
        self._daemon = daemon
        self._numbers = count()

    def task(self, depth, locks=LOCKS):
        """Return the arguments of `spoold submit` for a tree."""
        weight = self.random.choice([0, 1, 1, 2, 3])
        lock = self.random.choice(locks[:2]) if locks and self.random.random() < 0.3 else ""
        below = locks.partition(lock)[2] if lock else locks
        script = self._script(depth, min(weight, self.slots), lock, below)
        return f"--weight {weight} {f'--lock {lock}' * bool(lock)} -- sh {script}"

    def _script(self, depth, weight, lock, locks):
        steps = [self._leaf(weight, lock)]
        if depth:
            kinds = [self._wait, self._wait, self._cron, self._fan_out, self._shell, self._pipeline]
            steps += [self.random.choice(kinds)(depth - 1, locks), self._leaf(weight, lock)]
        path = self._daemon.scratch / f"{next(self._numbers)}.sh"
        path.write_text("\n".join(["set -e", *steps, ""]))
        return path

    def _leaf(self, weight, lock):
        name = f"leaf{next(self._numbers)}"
        self.leaves[name] = weight, lock
        return self._daemon.traced(name, f"sleep 0.0{self.random.randint(1, 6)}")

    def _jobs(self, depth, locks):
        depths = [self.random.randint(0, depth) for _ in range(self.random.randint(1, 3))]
        return " ".join(str(self._script(each, 1, "", locks)) for each in depths)

    def _wait(self, depth, locks):
        first = self.task(depth, locks)
        if self.random.random() < 0.6:
            return f"spoold submit --wait {first}"
        after = self.random.choice(["", "--after $id"])
        second = f"spoold submit {after} {self.task(0, locks)}"
        return f"id=$(spoold submit {first}); spoold wait $id $({second})"

    def _cron(self, depth, locks):
        return f"env -u SPOOLD_QUEUE spoold-cron -c 'sh {self._script(depth, 0, '', locks)}'"

    def _fan_out(self, depth, locks):
        jobs = self._jobs(depth, locks)
        xargs = f"echo {jobs} | spoold xargs --queue default -n1 -P3 sh"
        return self.random.choice([xargs, f"spoold parallel --queue default -j2 sh ::: {jobs}"])

    def _shell(self, depth, locks):
        start = self.random.choice(["spoold_go sh $job", "spoold_slot; sh $job &"])
        loop = f"for job in {self._jobs(depth, locks)}; do {start}\ndone"
        return f'eval "$(spoold shell -j2 --queue default)"; {loop}; wait; spoold_wait'

    def _pipeline(self, depth, locks):
        """The writers fill the pipe. Its reader needs slots before it reads the rest."""
        writer = "echo 99999 99999 | spoold xargs --queue default -n1 -P2 seq"
        reader = self.random.choice([self._wait, self._fan_out])(depth, locks)
        path = self._daemon.scratch / f"{next(self._numbers)}.sh"
        path.write_text(f"set -e; read -r _; {{ {reader}; }} </dev/null; cat >/dev/null")
        return f"{writer} | {self.random.choice(['', 'setsid -w'])} sh {path}"


@pytest.mark.parametrize("seed", range(FIRST, LAST + 1))
def test_every_round_ends_and_keeps_the_cap(daemon, seed):
    round_ = Round(daemon, seed)
    daemon.start(f"slots = {round_.slots}")
    trees = [round_.task(depth) for depth in (3, 2, 1)]
    commands = [daemon.begin("submit", "--wait", *tree.split()) for tree in trees]
    until(lambda: None not in [each.poll() for each in commands])
    assert [(each.returncode, each.stderr.read()) for each in commands] == [(0, "")] * 3
    assert sorted(daemon.started()) == sorted(round_.leaves)

    slots, locks = 0, Counter()
    for word in daemon.trace():
        step, (weight, lock) = int(f"{word[0]}1"), round_.leaves[word[1:]]
        slots += step * weight
        locks[lock] += step
        assert slots <= round_.slots, word
        assert not lock or locks[lock] <= 1, word
