"""A daemon with a spool of scripts and a hot folder, and what its administrator can see."""

import random
from typing import NamedTuple

from spoold.protocol.queries import Status
from tests.accounting.writers import Volley
from tests.rigs.waiting import until


class Alert(NamedTuple):
    state: str  # the task's, or "trouble"
    name: str
    task: str
    report: str


class Host:
    """Holds the config, which faults change, and the writes of the present round.

    Handlers wait at a gate until a round ends, so that its fault meets files that are claimed.
    """

    def __init__(self, daemon, seed):
        self.daemon, self.chance = daemon, random.Random(seed)
        self.places = daemon.root / "places"  # every spool, old or new, is in here
        self.places.mkdir()
        self.scripts, self.uploads = self.places / "scripts", self.places / "uploads"
        self.script_queue, self.upload_queue = "scripts", "uploads"
        self.trace = daemon.scratch / "runs"
        self.trace.touch()
        self.round = 0
        self.volleys = []
        self._alerts = daemon.scratch / "alerts"
        self._alerts.mkdir()
        self._settle = self.chance.choice([0.005, 0.05, 0.2])
        daemon.start(self.config())

    def config(self):
        fields = 'printf "%s\\n" "$SPOOLD_STATE" "$SPOOLD_TASK_NAME" "$SPOOLD_TASK_ID"'
        return f"""
            slots = 2
            on_failure = 'cd {self._alerts}; {{ {fields}; cat; }} >.$$ && mv .$$ $(date +%s%N).txt'
            [queues.{self.script_queue}]
            spool = "{self.scripts}"
            settle = {self._settle}
            [queues.{self.upload_queue}]
            spool = "{self.uploads}"
            settle = {self._settle}
            handler = '{self.daemon.gate()}; sh "$1"'
        """

    def begin_round(self):
        """Wait for a guard that has kept dying, since a lapse has only one alert."""
        until(lambda: self.queues()[self.script_queue]["protection"] == "full")
        self.round += 1
        self.volleys = []
        (self.daemon.scratch / "gate").unlink(missing_ok=True)
        for path in self._alerts.glob("*.txt"):
            path.rename(path.with_suffix(f".{self.round - 1}"))

    def begin_writing(self):
        self.volleys.append(Volley(self, f"r{self.round}v{len(self.volleys)}"))
        return self.volleys[-1]

    def writes(self):
        return [write for volley in self.volleys for write in volley.writes]

    def runs(self):
        """Return the words of each run since the first round."""
        return [line.split() for line in self.trace.read_text().splitlines()]

    def alerts(self):
        """Return this round's alerts. One that came twice, as after a crash, counts once."""
        return {Alert(*path.read_text().split("\n", 3)) for path in self._alerts.glob("*.txt")}

    def queues(self):
        return {queue["name"]: queue for queue in self.daemon.ask(Status())["queues"]}

    def until_taken(self):
        until(lambda: not any(queue["dropped"] for queue in self.queues().values()))

    def until_ended(self, name):
        def is_idle(queue):
            return not (queue["dropped"] or queue["counts"]["queued"] or queue["counts"]["running"])

        until(lambda: is_idle(self.queues()[name]))
