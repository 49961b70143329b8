"""`spoold sem`, beside GNU sem, and the links named after the GNU tools."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.rigs import needs
from tests.rigs.waiting import until

SCRIPTS = {
    "it is a mutex by default": """
        for n in 1 2 3; do sem "work $n; echo $n"; done; sem --wait; cat work.log""",
    "it returns once the command has started": """
        sem 'await go; echo job'; echo "sem $?"; touch go; sem --wait; echo "wait $?" """,
    "-j lets several run": """
        for n in a b c; do sem -j3 --id x meet 3 $n; done; sem --id x --wait; ls met""",
    "names are apart": """
        sem --id 'a b/é' await go; sem --id a --fg echo other; sem --id a --wait; touch go
        sem --semaphorename 'a b/é' --wait""",
    "--fg tells of a failure": """
        sem --fg 'echo out; exit 7'; echo $?; sem --fg 'kill -9 $$'; echo $?
        sem --fg --halt now,fail=1 'exit 7'; echo $?; sem 'exit 7'; echo $?; sem --wait; echo $?""",
    "the words are shell code": """
        f() { show "$@"; }; export -f f
        sem --fg f 'a  b' '"c  d"' ';' echo {} {#} end; sem --fg -q show 'a  b' '$HOME'""",
    "the command reads stdin": """
        seq 2 | { sem --fg cat; echo rest; cat; }; seq 3 | sem --fg --pipe wc -l""",
    "a timeout steals or gives up": """
        sem await go; sem --st -1 echo never; echo $?; sem --fg --semaphoretimeout 1 echo stolen
        touch go; sem --wait""",
    "parallel has the same flags": """
        parallel --semaphore -j1 'await go; echo one'; touch go; parallel --fg echo two
        parallel --wait""",
}


@pytest.fixture
def links(terminal, tmp_path):
    """Return a directory of links to spoold, as the package has."""
    (directory := tmp_path / "links").mkdir()
    for name in ("xargs", "parallel", "sem"):
        (directory / name).symlink_to(Path(sys.executable).with_name("spoold"))
    return directory


@pytest.mark.rig
@pytest.mark.parametrize("title", SCRIPTS)
def test_sem_does_what_gnu_sem_does(terminal, links, title):
    needs.tools("sem")
    results = []
    for path in ("", f"{links}:"):
        result = terminal.run(f"rm -rf go met work.log; PATH={path}$PATH\n{SCRIPTS[title]}\nexit")
        results.append((result.returncode, result.stdout))
    assert results[1] == results[0] and results[0][1]
    assert "instead" not in result.stderr


@pytest.mark.rig
@pytest.mark.parametrize(("first", "second"), [("sem", "spoold sem"), ("spoold sem", "sem")])
def test_both_tools_count_the_same_semaphore(terminal, first, second):
    needs.tools("sem")
    code = f"""
    {first} --id 'db 1' 'await go; echo first'
    {second} --id 'db 1' --st -1 echo early || touch go
    {second} --id 'db 1' --wait; echo waited"""
    assert terminal.output(code) == "first\nwaited\n"


def test_many_callers_never_pass_the_count(terminal):
    code = "for n in {1..6}; do spoold sem -j2 work $n & done; wait; spoold sem --wait"
    terminal.output(code)
    assert len(terminal.work_log()) == 12 and terminal.peak() <= 2


def test_a_holder_that_is_killed_frees_its_place(terminal):
    holder = terminal.start("exec spoold sem --fg linger a")
    terminal.pid_of("a")
    os.killpg(holder.pid, signal.SIGKILL)
    assert terminal.output("spoold sem --fg echo next") == "next\n"


def test_a_place_from_before_a_reboot_is_free_whoever_has_its_pid(terminal):
    semaphore = terminal.directory.parent / ".parallel/semaphores/id-x"
    semaphore.mkdir(parents=True)
    (semaphore / "id-x").touch()
    (semaphore / f"1@{os.uname().nodename}").hardlink_to(semaphore / "id-x")
    assert terminal.output("spoold sem --id x --fg echo ran") == "ran\n"


def test_a_caller_that_is_killed_while_it_waits_runs_nothing_later(terminal):
    terminal.start("spoold sem 'touch up; await go'")
    terminal.await_file("up")
    waiting = terminal.start("exec spoold sem touch late")
    until(Path(f"/proc/{waiting.pid}/task/{waiting.pid}/children").read_text)
    waiting.kill()
    terminal.finish(waiting)  # its output ends when its child has gone too
    terminal.output("touch go; spoold sem --wait")
    assert not (terminal / "late").exists()


def test_sem_borrows_a_slot_and_runs_nothing_without_the_daemon(terminal, serve):
    daemon = serve(slots=1)
    code = "for n in 1 2 3; do spoold sem --queue default -j3 work $n; done; spoold sem --wait"
    terminal.output(code)
    daemon.until_count("succeeded", 3)
    assert terminal.peak() == 1
    assert terminal.run("spoold sem --root none --queue default touch ran").returncode == 69
    assert not (terminal / "ran").exists()


@pytest.mark.parametrize("command", ["echo a | xargs", "parallel echo ::: a", "sem --fg echo a"])
def test_a_link_is_the_tool_of_its_name(terminal, links, serve, command):
    daemon = serve(slots=1)
    assert terminal.output(f"export PATH={links}:$PATH SPOOLD_QUEUE=default; {command}") == "a\n"
    assert [task["name"] for task in daemon.tasks()] == ["echo"]


@pytest.mark.parametrize("tool", ["xargs", "parallel", "sem"])
def test_a_link_hands_a_flag_that_it_lacks_to_the_real_tool(terminal, links, tool):
    shutil.copytree(links, terminal / "more-links", symlinks=True)
    real = terminal.write(
        f"real/{tool}", '#!/bin/bash\nshow "$@"; cat; yes | true; exit ${PIPESTATUS[0]}'
    )
    real.chmod(0o755)
    path = f"{links}:{terminal / 'more-links'}:{real.parent}:$PATH"
    result = terminal.run(f"PATH={path}; {tool} --no-such-flag 'a b'", "input\n")
    assert (result.returncode, result.stdout) == (141, "<--no-such-flag><a b>\ninput\n")
    (notice,) = result.stderr.splitlines()
    assert "--no-such-flag" in notice and str(real) in notice


def test_with_no_real_tool_a_link_refuses_the_flag(terminal, links):
    result = terminal.run(f"PATH={links}; parallel --sshlogin host echo ::: a")
    assert (result.returncode, result.stdout) == (255, "")
    assert "does not support --sshlogin" in result.stderr
