import subprocess
from functools import cache

import pytest

from tests.fanout.terminal import Terminal


@pytest.fixture
def terminal(tmp_path):
    (tmp_path / "terminal").mkdir()
    terminal = Terminal(tmp_path / "terminal")
    yield terminal
    terminal.close()


@cache
def _is_gnu(tool):
    return b"GNU" in subprocess.run(f"{tool} --version", shell=True, capture_output=True).stdout


@pytest.fixture
def like_gnu(terminal):
    """Run GNU's tool and ours alike, and require the same output and status."""

    def compare(tool, arguments, stdin=b"", *, with_stderr=False):
        if not _is_gnu(tool):
            pytest.skip(f"GNU {tool} is not installed")
        # The `exit` keeps bash there, as the calling shell.
        script = ["bash", "-c", '"$@"; exit', "-"]
        theirs = terminal.run([*script, tool, *arguments], stdin)
        ours = terminal.run([*script, "spoold", tool, *arguments], stdin)
        case = f"{tool} {arguments!r} < {stdin[:300]!r}: {ours.stderr!r} / {theirs.stderr!r}"
        assert (ours.stdout, ours.returncode) == (theirs.stdout, theirs.returncode), case
        if with_stderr:
            assert ours.stderr == theirs.stderr, case

    return compare
