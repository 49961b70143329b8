from contextlib import ExitStack

import pytest

from tests.rigs import needs, slurm


@pytest.fixture(scope="session")
def cluster():
    """For tests that do it no harm. Its nodes have five CPUs each."""
    needs.root()
    needs.tools(*slurm.TOOLS)
    with slurm.Cluster(cpus=5) as cluster:
        yield cluster


@pytest.fixture
def make_cluster():
    needs.root()
    needs.tools(*slurm.TOOLS)
    with ExitStack() as stack:
        yield lambda *settings, **more: stack.enter_context(slurm.Cluster(*settings, **more))


@pytest.fixture
def daemon(daemon, cluster):
    """Not yet started, and on the cluster's network."""
    cluster.admit(daemon)
    yield daemon
    cluster.run("scancel", "--full", "--signal=KILL", "--state=RUNNING", check=False)
    cluster.run("scancel", "--state=PENDING", check=False)
