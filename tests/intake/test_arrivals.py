"""Drops that arrive cut off, or ahead of those that they are to follow."""

import time

import pytest

from tests.guard.writers import HELD, bash, take_all
from tests.rigs.waiting import until

pytestmark = pytest.mark.slow


def test_a_script_that_was_cut_off_does_not_run(daemon):
    daemon.start(HELD)
    (daemon.scratch / "data/cache").mkdir(parents=True)
    command = f"rm -rf {daemon.scratch}/data"
    padding = "#" * (1023 - len(command)) + "\n"
    (daemon.scratch / "clean.sh").write_text(f"{padding}{command}/cache\n")
    bash(daemon, "(ulimit -f 1; ! cp clean.sh $S/) 2> /dev/null")
    assert (daemon.spool / "clean.sh").read_text().endswith("/data")
    daemon.drop("whole.sh", daemon.mark("whole").rjust(1023))
    daemon.drop("round.sh", f"{daemon.mark('round')}\n".rjust(1024))
    assert "it looks cut off" in take_all(daemon, status=1).stderr
    assert (daemon.scratch / "data/cache").exists()
    assert sorted(daemon.trace()) == ["round", "whole"]


def test_a_drop_follows_the_file_that_lands_just_after_it(daemon):
    daemon.start('settle = "10ms"')
    daemon.drop("dump.sh", daemon.mark("yesterday"))
    daemon.wait()
    clean = daemon.drop("clean.sh", f"# spoold: after=dump.sh\n{daemon.mark('clean')}")
    until(lambda: not clean.exists())
    time.sleep(0.3)  # the delay is the case itself
    daemon.drop("dump.sh", daemon.mark("tonight"))
    daemon.wait()
    assert daemon.trace() == ["yesterday", "tonight", "clean"]


@pytest.mark.rig
@pytest.mark.parametrize("step", [1, -1], ids=["by-name", "in-reverse"])
def test_a_long_chain_in_one_copy_runs_in_order(daemon, step):
    daemon.start()
    (daemon.scratch / "chain").mkdir()
    order = [f"{number}.sh" for number in range(1000 if step == 1 else 5000)][::step]
    for before, name in zip([None, *order], order, strict=False):
        header = f"# spoold: after={before}\n" if before else ""
        (daemon.scratch / "chain" / name).write_text(f"#!/bin/sh\n{header}{daemon.mark(name)}\n")
    bash(daemon, "cp chain/* $S/")
    while (ran := len(daemon.trace())) < len(order):  # it may take long, but must not stall
        until(lambda: len(daemon.trace()) > min(ran + 100, len(order) - 1))
    daemon.wait()
    assert daemon.trace() == order
