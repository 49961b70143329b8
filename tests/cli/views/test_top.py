import signal
from types import SimpleNamespace

import pytest

from spoold.cli.views.dashboard import _share
from spoold.daemon.api.figures import pace
from spoold.model.task import Attempt
from tests.cli.views.terminal import ENTER_SCREEN, lines, widest
from tests.rigs.waiting import until

pytestmark = pytest.mark.slow


def test_in_a_pipe_it_prints_one_frame_with_the_pace_and_the_time_left(daemon):
    daemon.start("slots = 1")
    daemon.wait(daemon.submit("exit 3", "--name", "broken"), status=1)
    daemon.submit(daemon.gate(), "--name", "busy")
    daemon.submit("true")
    daemon.until_count("running", 1)
    output = daemon.run("top").stdout
    rows = {words[0]: words[1:] for words in map(str.split, output.splitlines()) if words}
    *counts, per_minute, left = rows["default"]
    assert counts == ["1/1", "1", "1", "0", "0", "1"]
    assert float(per_minute) > 0 and left.startswith("~")
    assert rows["2"][0] == "busy" and rows["1"][:2] == ["broken", "failed"]
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("how", "status"), [("q", 0), ("\x03", -signal.SIGINT), (signal.SIGTERM, -signal.SIGTERM)]
)
def test_leaving_restores_the_terminal(daemon, terminal, how, status):
    daemon.start()
    top = terminal("top")
    top.until_frame("spoold is running")
    assert not top.is_restored()
    (top.type if isinstance(how, str) else top.process.send_signal)(how)
    top.finish(status)
    assert top.is_restored()


def test_ctrl_z_gives_the_terminal_back_and_fg_takes_it_again(daemon, terminal):
    daemon.start()
    shell = terminal(program=["sh", "-mc", "spoold top; echo stopped; read line; fg"])
    shell.until_frame("spoold is running")
    shell.type("\x1a")
    until(lambda: "stopped" in shell.output())
    assert shell.is_restored()
    shell.type("\n")
    until(lambda: shell.output().count(ENTER_SCREEN) == 2)
    shell.type("q")
    shell.finish()
    assert shell.is_restored()


def test_it_fits_the_terminal_and_follows_its_size(daemon, terminal):
    daemon.start("slots = 12")
    daemon.drop("many.tasks", "false\n" * 5 + f"{daemon.gate()}\n" * 12)
    daemon.until_count("failed", 5)
    daemon.until_count("running", 12)
    top = terminal("top", size=(80, 16))
    frame = top.until_frame("and 8 more", rows=16)
    assert widest(frame) == 80
    assert ["exit status 1" in line for line in lines(frame)[-4:]] == [False, True, True, True]
    top.resize(120, 30)
    frame = top.until_frame("many.tasks:17", rows=30)
    assert frame.count("exit status 1") == 5 and "more" not in frame


def test_it_outlives_a_daemon_that_hangs_stops_and_comes_back(daemon, terminal):
    daemon.start()
    top = terminal("top")
    top.until_frame(f"process {daemon.process.pid}")
    daemon.process.send_signal(signal.SIGSTOP)
    top.until_frame("does not answer")
    daemon.kill()
    top.until_frame("spoold is not running")
    daemon.start()
    top.until_frame(f"process {daemon.process.pid}")


def test_a_dumb_terminal_gets_one_frame(daemon, terminal):
    daemon.start()
    output = terminal("top", TERM="dumb").finish()
    assert "PER MIN" in output and "\x1b" not in output


def test_with_no_daemon_and_no_state_it_says_how_to_start_one(terminal):
    output = terminal("top").finish(69)
    assert "Start it" in output and ENTER_SCREEN not in output


@pytest.mark.parametrize("room", [7, 8, 12, 40])
@pytest.mark.parametrize("running", [0, 1, 5, 100])
def test_the_lists_share_the_lines_that_there_are(room, running):
    shown, failures = _share(room, running, 10)
    used = min(failures, 10) + 2 + (shown + 2 + (shown < running) if running else 0)
    assert used == min(room, 12 + (running and running + 2))
    assert failures


def attempt(start, end=None, weight=1):
    began = Attempt(1, 1, "", "local", "", 1, weight, start)
    return began._replace(ended_at=end, duration=end - start) if end else began


def queue(queued, obstacle=None):
    return SimpleNamespace(slots=2, counts={"queued": queued}, dropped=0, obstacle=obstacle)


def test_the_time_left_is_the_work_that_waits_over_the_slots():
    attempts = [attempt(1000, 1010), attempt(1000, 1010), attempt(1010), attempt(1010)]
    assert pace(queue(8), attempts, now=1015) == (8, 45)


def test_heavy_tasks_take_longer_to_get_through():
    attempts = [attempt(1000, 1010, weight=2), attempt(1010, weight=2)]
    assert pace(queue(8), attempts, now=1015).seconds_left == 85


def test_a_busy_minute_outweighs_the_quiet_hour_before_it():
    burst = [attempt(3000 + second, 3001 + second) for second in range(30)]
    assert pace(queue(0), [attempt(10, 500), *burst], now=3030).per_minute == 60


def test_a_full_sample_is_set_against_the_time_that_it_covers():
    flood = [attempt(10, 1000), *[attempt(1000, 1000.125)] * 499]
    assert pace(queue(0), flood, now=1000.25, reach=0.25).per_minute == 120_000


def test_there_is_no_estimate_for_a_queue_that_is_held_up_or_has_no_past():
    ended, running = attempt(1000, 1010), attempt(1010)
    assert pace(queue(8, "paused"), [ended, running], now=1015).seconds_left is None
    assert pace(queue(8), [ended], now=1015).seconds_left is None
    assert pace(queue(8), [running], now=1015) == (None, None)
