"""The two reference workloads, shortened, in every form."""

import re

import pytest

from tests.fanout.terminal import ROOT

pytestmark = pytest.mark.slow

WINDOW, STAGES = ROOT / "examples/rolling-window", ROOT / "examples/two-stages"
SHORT = {"COUNT": "7", "FIRST": "5", "SECOND": "2", "SLOTS": "3", "SLEEP": "0.05", "IDLE": "0.1"}
FOREGROUND = ["original.sh", "shell.sh", "xargs.sh", "parallel.sh", "directory.sh"]


@pytest.fixture(autouse=True)
def _shortened(terminal):
    terminal.environment.update(SHORT)


def events(output):
    """Return what the tasks logged, in the order of their own clocks."""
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


@pytest.mark.parametrize(
    ("example", "job", "checked"),
    [(WINDOW, r"(?m)^    \{$", check_window), (STAGES, r"worker &", check_stages)],
)
def test_an_original_converts_by_adding_the_eval_and_spoold_slot(terminal, example, job, checked):
    script = (example / "original.sh").read_text()
    script = script.replace("set -eu\n", 'set -eu\neval "$(spoold shell -j 2)"\n')
    script, added = re.subn(job, r"spoold_slot; \g<0>", script)
    assert added == 1
    checked(terminal.output(script), slots=2)


def test_the_rolling_windows_tasks_file_runs(terminal):
    check_window(terminal.output(["spoold", "run", "-j10", WINDOW / "window.tasks"]), 99, 10)


def test_the_two_stages_tasks_file_runs(terminal):
    check_stages(terminal.output(["spoold", "run", "-j4", STAGES / "stages.tasks"]), 20, 5, 4)


def outputs(daemon):
    return "".join(daemon.log(task["id"]) for task in daemon.tasks())


@pytest.mark.parametrize(("example", "checked"), [(WINDOW, check_window), (STAGES, check_stages)])
def test_a_workload_runs_as_dropped_scripts(terminal, serve, example, checked):
    daemon = serve(slots=3)
    terminal.output([example / "drop.sh", daemon.spool])
    checked(outputs(daemon))


def test_the_two_stages_run_as_one_dropped_file(serve):
    daemon = serve(slots=4)
    daemon.drop("stages.tasks", "# spoold: env=SLEEP=0.1\n" + (STAGES / "stages.tasks").read_text())
    daemon.wait("stages.tasks")
    check_stages(outputs(daemon), 20, 5, 4)


@pytest.mark.parametrize("form", ["shell.sh", "directory.sh"])
def test_the_two_stages_run_in_borrowed_slots(terminal, serve, form):
    serve(slots=2)
    terminal.environment["SPOOLD_QUEUE"] = "default"
    check_stages(terminal.output([STAGES / form]), slots=2)
