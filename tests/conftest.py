import compileall
import os
import shutil
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from tests.rigs import box as boxes
from tests.rigs import bundle as bundles
from tests.rigs import hung_mount, needs
from tests.rigs.daemon import Daemon
from tests.rigs.manual import PROJECT

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Hypothesis also draws on the constants of each module that happens to be loaded, so the examples
# would depend on which tests a worker has run before. It has no setting for this.
providers._get_local_constants = providers.Constants

MADE = pytest.StashKey()  # the daemons of a test


def pytest_configure():
    os.umask(0o022)  # the daemon refuses a config that a group can write
    # Under PYTHONDONTWRITEBYTECODE, each of thousands of commands would compile its modules anew.
    compileall.compile_dir(PROJECT / "spoold", quiet=1)
    # Under `make test &` it is ignored, as it would be by all that the tests start.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("rig"):  # it may have to build a package or an image first
            item.add_marker(pytest.mark.timeout(600))


def pytest_runtest_setup(item):
    if item.get_closest_marker("root"):
        needs.root()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and report.when == "call":
        # A race may never come again, so the report must be enough to find it.
        report.sections += [(str(each.root), each.describe()) for each in item.stash.get(MADE, [])]
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"CI may skip nothing: {report.longrepr}"
    return report


def _open_directory():
    """pytest's own are closed to other users."""
    directory = Path(tempfile.mkdtemp(prefix="spoold-")).resolve()
    directory.chmod(0o755)
    return directory


@pytest.fixture
def make_daemon(request):
    """Makes daemons, not yet started, each on a fresh root unless it is given one."""
    directory, made = _open_directory(), request.node.stash.setdefault(MADE, [])

    def make(root=None):
        made.append(Daemon(root or directory / f"root{len(made)}"))
        return made[-1]

    yield make
    for each in made:
        each.clean_up()
    runner_logs = [log.read_text() for log in directory.glob("*/state/runners.log")]
    journals = [each.journal() for each in made]
    shutil.rmtree(directory)
    assert not any(runner_logs), runner_logs
    for journal in journals:
        assert "Traceback" not in journal and "a bug in" not in journal, journal[-3000:]


@pytest.fixture
def daemon(make_daemon):
    """Not yet started: `daemon.start(config)`."""
    return make_daemon()


@pytest.fixture
def mount(make_daemon):
    """A mount that can hang. It goes before the daemons do, so that all they started can die."""
    with hung_mount.mounted() as mount:
        yield mount


@pytest.fixture(scope="session")
def bundle():
    """The path of a `spoold` command that any user can run."""
    needs.tools(bundles.PYTHON)
    directory = _open_directory()
    yield bundles.build(directory)
    shutil.rmtree(directory)


@pytest.fixture
def make_box():
    """Boots systemd boxes, each showing the directories that it is given."""
    needs.root()
    needs.tools(*boxes.TOOLS)
    with ExitStack() as stack:
        yield lambda *shown, **options: stack.enter_context(boxes.Box(*shown, **options))
