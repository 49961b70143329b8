import pytest

from tests.rigs import users

CONFIG = """
slots = 4
settle = 0.01
[queues.own]
user = "backup"
[queues.shared]
user = "backup"
group = "droppers"
"""


@pytest.fixture
def user(daemon, bundle):
    return lambda name: users.User(name, daemon, bundle)


@pytest.fixture
def served(daemon):
    """Root's daemon: the default queue names no user, `own` names one, `shared` a group too."""
    return daemon.start(CONFIG, wrapper=users.with_groups(daemon))


@pytest.fixture
def secret(daemon):
    """A script that only root can read, in a directory that only root can enter."""
    (vault := daemon.root / "vault").mkdir(0o700)
    (path := vault / "secret.sh").write_text(f"{daemon.mark('secret-ran')}\nhunter2\n")
    path.chmod(0o600)
    return path
