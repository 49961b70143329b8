"""The two reference workloads, shortened, in every form."""

import pytest

from tests.fanout.terminal import ROOT

WINDOW, STAGES = ROOT / "examples/rolling-window", ROOT / "examples/two-stages"
SHORT = {"COUNT": "7", "FIRST": "5", "SECOND": "2", "SLOTS": "3", "SLEEP": "0.05", "IDLE": "0.1"}
FOREGROUND = ["original.sh", "shell.sh", "xargs.sh", "parallel.sh", "directory.sh"]


@pytest.fixture(autouse=True)
def _shortened(terminal):
    terminal.environment.update(SHORT)


def events(output):
    """What the tasks logged, in the order of their own clocks."""
    lines = sorted(line.split() for line in output.splitlines())
    return [line[2:] for line in lines if line[2:3] in (["started"], ["ended"])]


def check(output, names, slots):
    log = events(output)
    assert sorted(log) == sorted([event, name] for event in ("started", "ended") for name in names)
    running = 0
    for event, _ in log:
        running += 1 if event == "started" else -1
        assert running <= slots


def check_window(output, count=7, slots=3):
    check(output, [str(number + 1) for number in range(count)], slots)


def check_stages(output, first=5, second=2, slots=3):
    sizes = {1: first, 2: second}
    check(output, [f"{stage}.{n + 1}" for stage in sizes for n in range(sizes[stage])], slots)
    stages = [name[0] for _, name in events(output)]
    assert stages == sorted(stages)


@pytest.mark.parametrize("form", FOREGROUND)
def test_the_rolling_window_runs_each_task_once_within_its_slots(terminal, form):
    check_window(terminal.output([WINDOW / form]))


@pytest.mark.parametrize("form", FOREGROUND)
def test_the_second_stage_starts_only_after_the_first(terminal, form):
    check_stages(terminal.output([STAGES / form]))


def test_the_rolling_windows_tasks_file_runs(terminal):
    check_window(terminal.output(["spoold", "run", "-j10", WINDOW / "window.tasks"]), 99, 10)


def test_the_two_stages_tasks_file_runs(terminal):
    check_stages(terminal.output(["spoold", "run", "-j4", STAGES / "stages.tasks"]), 20, 5, 4)
