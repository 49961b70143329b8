"""The package's completion scripts, in real shells."""

import os
import pty
import select
import signal

import pytest

from tests.packaging.project import run
from tests.rigs import needs
from tests.rigs.waiting import until

CONFIG = "[queues.backup]"

# What is typed, and what Tab makes of it.
LINES = {
    "spoold subm": "spoold submit",
    "spoold submit --retry-d": "spoold submit --retry-delay",
    "spoold submit --queue b": "spoold submit --queue backup",
    "spoold submit nigh": "spoold submit nightly.tasks",
    "spoold run nigh": "spoold run nightly.tasks",
    "spoold pause d": "spoold pause default",
    "spoold list --state ti": "spoold list --state timed-out",
    "spoold log -f ": "spoold log -f 1",
    "spoold cancel ": "spoold cancel 1",
}


@pytest.fixture
def busy(daemon):
    daemon.start(CONFIG)
    daemon.submit("true", "--name", "a, b: $(touch obeyed)\n\x1b[2J")
    (daemon.scratch / "nightly.tasks").touch()
    daemon.env |= {"HOME": str(daemon.scratch), "TERM": "vt100"}
    return daemon


def press_tab(daemon, shell, setup):
    """On a terminal. Each completed line is then made the arguments of an echo."""
    needs.tools(shell[0])
    keyboard, terminal = pty.openpty()
    daemon.popen(["setsid", "--ctty", *shell], stdin=terminal, stdout=terminal, stderr=terminal)
    result = daemon.scratch / "completed"
    screen = bytearray()

    def prompts():
        while select.select([keyboard], [], [], 0)[0]:
            screen.extend(os.read(keyboard, 65536))
        return {number for number in range(len(LINES) + 1) if b"<%d>" % number in screen}

    os.write(keyboard, f"{setup}; PS1='<'0'>'\n".encode())
    for number, typed in enumerate(LINES):
        until(lambda number=number: number in prompts())
        os.write(keyboard, f"{typed}\t\x01echo \x05 >> {result}; PS1='<'{number + 1}'>'\n".encode())
    until(lambda: len(LINES) in prompts())
    os.close(keyboard)
    os.close(terminal)
    return result.read_text().splitlines()


@pytest.mark.rig
def test_bash_completes_commands_flags_queues_files_and_ids(busy, unpacked):
    setup = f"source {unpacked}/usr/share/bash-completion/completions/spoold"
    assert press_tab(busy, ["bash", "--norc"], setup) == list(LINES.values())
    assert not (busy.scratch / "obeyed").exists()


@pytest.mark.rig
def test_zsh_completes_commands_flags_queues_files_and_ids(busy, unpacked):
    path = f"{unpacked}/usr/share/zsh/vendor-completions"
    setup = f"bindkey -e; fpath=({path} $fpath); autoload compinit; compinit -u -D"
    assert press_tab(busy, ["zsh", "--no-rcs"], setup) == list(LINES.values())
    assert not (busy.scratch / "obeyed").exists()


@pytest.mark.rig
def test_fish_completes_commands_flags_queues_files_and_ids(busy, unpacked):
    needs.tools("fish")
    script = f"set fish_complete_path {unpacked}/usr/share/fish/vendor_completions.d\n"
    script += "for line in $argv; complete --do-complete $line; end"

    offered = run("fish", "--no-config", "-c", script, *LINES, env=busy.env, cwd=busy.scratch)

    words = [line.partition("\t")[0] for line in offered.splitlines()]
    assert words == [line.split()[-1] for line in LINES.values()]
    assert not (busy.scratch / "obeyed").exists()


def offers(daemon, line):
    env = {name: value for name, value in daemon.env.items() if name != "SPOOLD_ROOT"}
    env |= {"_SPOOLD_COMPLETE": "bash_complete", "COMP_WORDS": line}
    done = daemon.run(env=env | {"COMP_CWORD": str(len(line.split()))})
    assert done.stderr == ""
    return [each.removeprefix("plain,") for each in done.stdout.split()]


def test_it_follows_the_root_on_the_line_and_needs_no_daemon(daemon):
    root = f"--root {daemon.root}"
    daemon.configure(CONFIG)
    assert offers(daemon, f"spoold {root} pause") == ["default", "backup"]
    assert offers(daemon, f"spoold {root} show") == []

    daemon.start().submit("true")
    daemon.submit("true")
    daemon.stop()
    assert offers(daemon, f"spoold show {root}") == ["2", "1"]


def test_a_daemon_that_hangs_does_not_hang_the_shell(busy):
    busy.process.send_signal(signal.SIGSTOP)
    assert offers(busy, f"spoold --root {busy.root} show") == []
