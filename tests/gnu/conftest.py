import pytest

from tests.fanout.conftest import serve, terminal  # noqa: F401
from tests.rigs import needs


@pytest.fixture
def like_gnu(terminal):  # noqa: F811
    """Run GNU's tool and ours alike, and require the same output and status."""

    def compare(tool, arguments, stdin=b"", *, with_stderr=False):
        needs.tools(tool)
        # The `exit` keeps bash there, as the calling shell.
        script = ["bash", "-c", '"$@"; exit', "-"]
        theirs = terminal.run([*script, tool, *arguments], stdin)
        ours = terminal.run([*script, "spoold", tool, *arguments], stdin)
        case = f"{tool} {arguments!r} < {stdin[:300]!r}: {ours.stderr!r} / {theirs.stderr!r}"
        assert (ours.stdout, ours.returncode) == (theirs.stdout, theirs.returncode), case
        if with_stderr:
            assert ours.stderr == theirs.stderr, case

    return compare
