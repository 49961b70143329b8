import subprocess
from pathlib import Path
from xml.etree import ElementTree

from tests.rigs.daemon import clean_environment

ROOT = Path(__file__).parents[3]
SVG = "{http://www.w3.org/2000/svg}"


def bars(svg):
    """Each bar's left edge and height, by what its tool tip says before the time."""
    return {
        box[0].text.rpartition(",")[0]: (float(box.get("x")), float(box.get("height")))
        for box in ElementTree.fromstring(svg).findall(f"{SVG}rect[{SVG}title]")
    }


def ids(daemon, *arguments):
    svg = daemon.run("timeline", *arguments, "--svg", "-").stdout
    return sorted(int(tip.split()[1]) for tip in bars(svg))


def test_it_draws_every_attempt_with_its_weight_and_its_state(daemon, tmp_path):
    daemon.start("slots = 3")
    daemon.submit('[ "$SPOOLD_ATTEMPT" = 2 ]', "--name=again", "--retries=1", "--retry-delay=0")
    daemon.wait()
    daemon.submit(daemon.gate(), "--name=heavy", "--weight=3")
    daemon.until_count("running", 1)
    assert not daemon.run("timeline", "--since=1h", "--svg", tmp_path / "chart.svg").stdout
    found = bars((tmp_path / "chart.svg").read_text())
    first = found.pop("task 1 (again): attempt 1, weight 1, failed")
    second = found.pop("task 1 (again): attempt 2, weight 1, succeeded")
    heavy = found.pop("task 2 (heavy): attempt 1, weight 3, running")
    assert not found
    assert first[0] <= second[0] <= heavy[0] and heavy[1] >= 3 * first[1]


def test_a_task_a_glob_a_queue_or_a_time_narrows_it_also_while_the_daemon_is_down(daemon):
    daemon.start("[queues.other]")
    daemon.submit("true", "--name=a1")
    daemon.submit("true", "--name=a2", "--queue=other")
    daemon.drop("b.tasks", "true\nwait\ntrue\n")
    daemon.wait()
    assert ids(daemon, "b.tasks") == [4, 5]
    assert ids(daemon, "a*") == [1, 2]
    daemon.stop()
    assert ids(daemon, "--queue=other") == [2]
    assert ids(daemon, "--since=1h") == [1, 2, 4, 5]
    assert daemon.run("timeline", "--since=0s").stdout == "Nothing has run.\n"


def test_an_idle_daemon_gives_an_empty_chart_and_a_mistake_an_error(daemon, tmp_path):
    daemon.start()
    assert daemon.run("timeline").stdout == "Nothing has run.\n"
    assert ids(daemon) == []
    assert 'Did you mean "default"' in daemon.run("timeline", "--queue=defualt", status=1).stderr
    assert "no task named" in daemon.run("timeline", "absent", status=1).stderr
    assert "No such" in daemon.run("timeline", "--svg", tmp_path / "a" / "b", status=1).stderr


def test_the_script_draws_the_two_stages_one_after_the_other(tmp_path):
    picture = tmp_path / "picture.svg"
    env = clean_environment() | {"SLEEP": "0.2", "TMPDIR": str(tmp_path)}
    subprocess.run([ROOT / "examples" / "picture.sh", picture], env=env, check=True)
    assert list(tmp_path.iterdir()) == [picture]
    for svg in (picture.read_text(), (ROOT / "docs" / "two-stages.svg").read_text()):
        assert "4 slots" in svg and "stage 1" in svg and "stage 2" in svg
        lefts = {int(tip.split()[1]): box[0] for tip, box in bars(svg).items()}
        assert sorted(lefts) == list(range(2, 27))
        assert max(lefts[n] for n in range(2, 22)) <= min(lefts[n] for n in range(22, 27))
