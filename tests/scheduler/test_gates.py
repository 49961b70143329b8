"""Which kinds of start each gate stops."""

import time
from math import inf

import pytest

from spoold.scheduler.gates import Lane
from tests.rigs.simulation import Simulation

ORDINARY, AWAITED, NESTED, WEIGHTLESS = Lane
NOON = time.mktime((2030, 1, 14, 12, 0, 0, 0, 0, -1))


@pytest.mark.parametrize(
    ("cause", "config", "stopped"),
    [
        ("stop", "", {ORDINARY, AWAITED, WEIGHTLESS}),
        ("pause", "", {ORDINARY, AWAITED}),
        ("boot", "", {ORDINARY}),
        ("window", 'window = "01:00-05:00"', {ORDINARY, AWAITED}),
        ("rate", 'rate = "1/h"', {ORDINARY, AWAITED, NESTED}),
        ("load", "max_load = 2", {ORDINARY, AWAITED}),
        ("memory", 'min_free_memory = "1000T"', {ORDINARY, AWAITED}),
        ("stall", "", {ORDINARY, AWAITED, WEIGHTLESS}),
    ],
)
def test_a_closed_gate_stops_only_its_own_lanes(tmp_path, monkeypatch, cause, config, stopped):
    monkeypatch.setattr("os.getloadavg", lambda: (3.0, 0.0, 0.0))
    sim = Simulation(tmp_path, config, now=NOON)
    queues, gates = sim.scheduler.queues, sim.scheduler.gates
    queues.stopping, queues.booting = cause == "stop", cause == "boot"
    queues.pause(["default"], inf if cause == "pause" else 0)
    if cause == "stall":
        gates.stall("default", "no more processes", NOON)
    with sim.db.transaction():
        gates.started("default", NOON, ORDINARY)

    causes = {lane: wait.cause for lane in Lane if (wait := gates.check("default", NOON, lane))}
    assert causes == dict.fromkeys(stopped, cause)
    ordinary, weightless = sim.submit(), sim.submit(weight=0)
    assert ordinary.id not in sim.settle()
    assert (weightless.id in sim.running) == (WEIGHTLESS not in stopped)
