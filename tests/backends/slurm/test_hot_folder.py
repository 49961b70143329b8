"""A hot folder whose spool the nodes can see is handled on Slurm."""

import pytest

pytestmark = [pytest.mark.root, pytest.mark.rig]


def test_a_handler_runs_on_a_node_and_its_file_moves_on(daemon):
    daemon.start("""backend = "slurm"\nsettle = 0.01\nhandler = 'cat "$1"; echo $SLURM_JOB_ID'""")
    daemon.drop("a.csv", "data ")
    daemon.wait("a.csv")
    word, job = daemon.log("a.csv").split()
    assert (word, job.isdigit()) == ("data", True)
    assert (daemon.spool / ".done/a.csv").read_text() == "data "
