"""What the views make of awkward names, on a terminal and in a pipe."""

import os
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from spoold.cli.views.widths import shorten, width
from tests.cli.views.terminal import HIDE_CURSOR, SHOW_CURSOR, STYLE, has_colour, lines, widest
from tests.rigs.waiting import until

LONG = f"begin-{'x' * 200}-17.sh"
CHINESE = "每晚备份数据库并上传到远程服务器然后清理旧的文件和日志记录任务.sh"
# Each with the way it must be shown.
HOSTILE = {
    "e\x1b[2J\x9b\a.sh": r"e\x1b[2J\x9b\x07.sh",
    "[red]:smile:<b>&.sh": "[red]:smile:<b>&.sh",
    "a\nb\r\t.sh": r"a\nb\r\t.sh",
    "x\u202egpj.sh": r"x\u202egpj.sh",
    os.fsdecode(b"caf\xe9.sh"): r"caf\xe9.sh",
}


@pytest.fixture
def awkward(daemon):
    """The long and the Chinese name have failed. The hostile ones run."""
    daemon.start("slots = 8")
    for name in (LONG, CHINESE):
        daemon.drop(name, r"printf '\033]0;title\a\377\n' >&2; exit 1")
    daemon.until_count("failed", 2)
    for name in HOSTILE:
        daemon.drop(name, daemon.gate())
    daemon.drop(".dot\x1b[2J", "true")
    daemon.until_count("running", len(HOSTILE))
    return daemon


def assert_harmless(output):
    assert all(line.isprintable() for line in STYLE.sub("", output).split("\r\n")), output


@pytest.mark.parametrize(("columns", "variables"), [(80, {}), (160, {"NO_COLOR": "1"})])
def test_names_are_shown_and_not_obeyed_and_lines_fit(awkward, terminal, columns, variables):
    for command in (["status"], ["list"], ["show", "*"], ["timeline", "--since=1h"]):
        output = terminal(*command, size=(columns, 24), **variables).finish()
        assert_harmless(output)
        assert widest(output) <= columns
        assert has_colour(output) == (not variables)
        assert all(part in output for part in ("begin-", "-17.sh", "每晚备份", "任务.sh"))
        if command[0] != "timeline":  # there a name has no more room than its bar
            assert all(shown in output for shown in HOSTILE.values()), output
    top = terminal("top", size=(columns, 24), **variables)
    frame = top.until_frame("任务.sh")
    assert_harmless(frame)
    assert widest(frame) == columns and has_colour(frame) == (not variables)
    assert all(shown in frame for shown in HOSTILE.values())


def test_columns_and_bars_line_up_around_wide_characters(awkward, terminal):
    on_terminal = lines(terminal("list").finish())
    assert len({cell_len(row.split("failed")[0]) for row in on_terminal if "failed" in row}) == 1
    chart = lines(terminal("timeline", "--since=1h").finish())
    assert [cell_len(row) for row in chart[3:11]] == [80] * 8
    awkward.wait(awkward.submit("true", "--name=备份"))
    awkward.wait(awkward.submit("true", "--name=backup"))
    piped = awkward.run("list", "--state=succeeded").stdout.splitlines()[1:]
    assert len(piped) == 2 and len({cell_len(row.split("default")[0]) for row in piped}) == 1


def test_a_pipe_and_a_picture_get_names_whole_and_harmless(awkward):
    for command in (["status"], ["list"], ["show", "*"], ["top"]):
        output = awkward.run(*command).stdout
        assert output.replace("\n", "").isprintable()
        assert all(shown in output for shown in (LONG, CHINESE, *HOSTILE.values()))
    svg = ElementTree.fromstring(awkward.run("timeline", "--since=1h", "--svg=-").stdout)
    assert all(shown in "".join(svg.itertext()) for shown in (CHINESE, *HOSTILE.values()))
    narrow = awkward.env | {"PYTHONIOENCODING": "latin-1"}
    for command in ("list", "timeline"):
        assert "???" in awkward.run(command, env=narrow, encoding="latin-1").stdout


def test_the_bar_of_wait_shows_without_colour_and_is_cleared(daemon, terminal):
    daemon.start("slots = 2")
    daemon.drop("two.tasks", f"true\n{daemon.gate()}\n")
    daemon.until_count("succeeded", 1)
    wait = terminal("wait", NO_COLOR="1")
    until(lambda: "█" * 15 + "·" * 15 + " 1/2 ended" in STYLE.sub("", wait.output()))
    daemon.open()
    output = wait.finish()
    assert not has_colour(output) and widest(output) < 80
    assert output.rfind(SHOW_CURSOR) > output.rfind(HIDE_CURSOR) and output.endswith("\x1b[2K")


def test_help_and_the_views_in_a_pipe_load_no_heavy_library(daemon):
    daemon.start()
    daemon.wait(daemon.submit("true"))
    env = daemon.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    for command in (["status"], ["show", "1"], ["list"], ["--help"]):
        report = daemon.run(*command, env=env).stderr
        loaded = {line.rpartition("|")[2].strip() for line in report.splitlines()}
        assert "click" in loaded and not loaded & {"rich", "prometheus_client"}, command


def test_the_json_of_list_has_its_fixed_keys(daemon):
    daemon.start()
    daemon.submit("true")
    keys = "id name queue state reason exit_code signal attempts batch stage"
    assert list(daemon.tasks()[0]) == [
        *keys.split(),
        "accepted_at",
        "started_at",
        "ended_at",
        "kind",
        "command",
    ]


@given(st.text("ab.备份😀\u0301", max_size=30), st.integers(0, 40))
def test_a_shortened_name_fits_and_keeps_both_its_ends(name, room):
    short = shorten(name, room)
    assert cell_len(short) == width(short) <= room
    head, _, tail = short.partition("…")
    assert name.startswith(head) and name.endswith(tail)
    assert short == name if width(name) <= room else width(short) >= room - 1
