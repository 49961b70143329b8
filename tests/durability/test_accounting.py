"""Every file is accounted for. `make soak` tries the same with many seeds."""

import os

import pytest

from tests.accounting import trial
from tests.rigs import needs

pytestmark = [pytest.mark.root, pytest.mark.slow]


def test_each_write_runs_once_or_is_reported_whatever_the_writers_and_the_faults(daemon):
    needs.tools("rsync")
    breaches, _ = trial.run(daemon, int(os.environ.get("SEED", "1")))
    assert breaches == []
