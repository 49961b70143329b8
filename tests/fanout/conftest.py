import pytest

from tests.fanout.terminal import Terminal

# Each runs the script ./job once for each of 1, 2, ..., at most two at a time.
FRONT_ENDS = {
    "xargs": "exec spoold xargs -a items -n1 -P2 ./job",
    "parallel": "exec spoold parallel -a items -j2 ./job",
    "run": "sed 's|^|./job |' items >all.tasks; exec spoold run -j2 all.tasks",
    "shell": 'eval "$(spoold shell -j2)"; for i in $(<items); do spoold_go ./job "$i"; done\n'
    "spoold_wait",
}


@pytest.fixture(params=FRONT_ENDS)
def fan_out(request, terminal):
    def prepare(job, items):
        terminal.write("job", f"#!/bin/bash\n{job}\n").chmod(0o755)
        terminal.write("items", "".join(f"{number + 1}\n" for number in range(items)))
        return FRONT_ENDS[request.param]

    return prepare


@pytest.fixture
def terminal(tmp_path):
    (tmp_path / "terminal").mkdir()
    terminal = Terminal(tmp_path / "terminal")
    yield terminal
    terminal.close()


@pytest.fixture
def serve(daemon, terminal):
    """Start a daemon, and lead the terminal's commands to it."""

    def start(slots):
        terminal.environment["SPOOLD_ROOT"] = str(daemon.root)
        return daemon.start(f'slots = {slots}\nsettle = "20ms"')

    return start
