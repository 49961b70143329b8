import pytest
from hypothesis import given
from hypothesis import strategies as st

from spoold.errors import Refusal
from spoold.model import batch, options, script
from spoold.model.batch import Member
from spoold.model.options import OPTIONS, Options


def header(text):
    return script.header(script.tidy(text.encode()))


@pytest.mark.parametrize(
    "text",
    [
        "#!/bin/sh\n# spoold: timeout=1h30m kill-after=5\n:",
        '#!/bin/sh\n\n# about\n#spoold:timeout="1h 30m"\n\n  # SPOOLD: kill_after = 5s  # why\n:',
        "\ufeff# spoold: timeout='90 min'\tkill_after=5 \r\n",
        "# spoold:\u00a0timeout=90m\u00a0kill_after=5",
    ],
)
def test_a_header_may_be_spelt_in_many_ways(text):
    assert header(text) == {"timeout": 5400, "kill_after": 5}


def test_a_header_that_comes_too_late_is_pointed_out_by_its_line():
    assert "line 4 " in batch.late_header(b"\r\n#!/bin/sh\r\nset -e\r\n# spoold: timeout=1\r\n")
    assert batch.late_header(b"#!/bin/sh\n# spoold: timeout=1\nset -e # spoold: no\n") is None


def test_a_header_ends_at_the_first_command():
    assert header("# spoold: retries=1\necho\n# spoold: retries=2") == {"retries": 1}


def test_options_that_repeat_gather_and_switches_need_no_value():
    found = header("# spoold: after=a,b env=A=x#y unique\n# spoold: after=c env='B=1 2' keep-going")
    expected = {"after": ["a", "b", "c"], "env": {"A": "x#y", "B": "1 2"}}
    assert found == expected | {"unique": True, "keep_going": True}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("retires=3", 'Did you mean "retries"?'),
        ("queue=backup", "Copy the file to its directory"),
        ("timeout 10m", "Write timeout=VALUE"),
        ("timeout=1h 30m", 'unknown option "30m"'),
        ('cwd="/a b', "quote is not closed"),
        ("retries=1 retries=2", "given twice"),
        ("unique= retries=2", "is not a piece of text"),
        ("env=A=" + "x" * 70_000, "longer than 64 KiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_in_a_header_is_named(line, words):
    with pytest.raises(Refusal) as refusal:
        header(f"# spoold: {line}")
    assert words in str(refusal.value)


def stages(text):
    return [(each.stage, each.name, each.source) for each in batch.members("b", text.encode())]


CLEAN = "# nightly\necho café\nwait\n\necho 任务\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", " \t\n  "),
        CLEAN.replace("wait", "wait;  # for the dumps"),
        CLEAN.replace("# nightly", "wait").replace("\n\n", "\nwait\n") + "wait",
    ],
)
def test_a_tasks_file_as_people_save_it_has_the_same_stages(text):
    assert stages(text) == [(1, "b:2", "echo café".encode()), (2, "b:5", "echo 任务".encode())]


def test_a_tasks_line_keeps_its_number_and_an_escaped_last_character():
    text = "\n\n#!/bin/bash\nls a\necho \\&\necho \\\\"
    assert stages(text) == [
        (1, "b:4", b"ls a"),
        (1, "b:5", b"echo \\&"),
        (1, "b:6", b"echo \\\\"),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# nothing\nwait\n", "no tasks"),
        ("ok\ntar c \\\n  /srv", "line 2 ends with a backslash"),
        ("backup a &\nwait", 'line 1 ends with "&"'),
        ("backup a &  # slow", 'line 1 ends with "&"'),
        ("for x in a b; do\n  rm -r /srv/$x\ndone", "line 3 ends a block"),
        ("echo one\0two", "line 1 is not text"),
    ],
)
def test_a_tasks_file_that_would_be_misread_is_refused(text, words):
    with pytest.raises(Refusal, match=words):
        stages(text)


@pytest.mark.parametrize(
    "line",
    [
        *("cd /srv/a b", "X=1", "export A='b c';", "umask 077", "export A=1 B=2", "X=1  # why"),
        *("DAY=$(date +%F)", "DAY=`date +%F`", "N=$((1 + 2))"),
        *("source env.sh", ". ~/.profile", "set -euo pipefail", "pushd /srv", "ulimit -n 4096"),
    ],
)
def test_a_line_that_only_sets_up_its_own_shell_is_refused(line):
    with pytest.raises(Refusal, match="line 2 sets up a shell"):
        [*map(batch.member_header, batch.members("b", f"ls\n{line}\nls".encode()))]


@pytest.mark.parametrize(
    "line",
    [
        *("cd /srv && make", "X=1 make", "cd a; ls", "cdrecord x", "A=$(a b) B=2 make $(c)"),
        *(". env.sh && make", "./job.sh", "setsid job"),
    ],
)
def test_a_line_may_set_up_its_shell_for_a_command(line):
    assert [*map(batch.member_header, batch.members("b", line.encode()))] == [{}]


def test_a_header_needs_no_colon_before_an_option():
    assert header("# spoold kill-after=1\n# spoold runs this with a=b") == {"kill_after": 1}


def test_a_batch_has_a_stated_limit(monkeypatch):
    assert batch.MAX_TASKS >= 1_000_000
    monkeypatch.setattr(batch, "MAX_TASKS", 3)
    assert len(stages(":\n\n # a\n wait ; # b\nwait \n" * 3)) == 3
    with pytest.raises(Refusal, match="more than 3 tasks"):  # before any line is parsed
        next(batch.members("b", b"done\nwait 1\n:\n:"))


@pytest.mark.parametrize(("name", "most"), [("lock", 100), ("after", 10_000), ("env", 10_000)])
def test_an_option_that_repeats_has_a_stated_limit(name, most):
    pairs = [(name, f"a{number}=b") for number in range(most + 1)]
    assert len(options.parse(pairs[1:])[name]) == most
    with pytest.raises(Refusal, match=f"may have {most:,}"):
        options.parse(pairs)


WORDS = st.sampled_from(
    [
        *OPTIONS,
        *["=", "=", '"', "'", "\\", "#", "&", "1", "2h", "03:00", "wait", "#!", "é"],
        " ",
        "\r",
        "\n",
    ]
)
NEARLY_RIGHT = st.lists(WORDS | st.just("\n# spoold: ")).map("".join).map(str.encode)


@given(st.binary() | NEARLY_RIGHT, st.sampled_from([b"", b"#!", b"# spoold: "]))
def test_any_script_gives_options_and_a_command_or_a_clear_error(rest, beginning):
    try:
        text = script.tidy(beginning + rest)
        command = script.interpreter("a.sh", text, ["sh"])
        assert Options(**script.header(text)).not_before(1e9) >= 1e9
        assert "\0" not in "".join(command)
    except Refusal as refusal:
        assert str(refusal).endswith((".", "?"))


@given(st.binary() | NEARLY_RIGHT, st.sampled_from([b"", batch.pack([]), batch.pack([]) + b"[1,"]))
def test_any_batch_gives_ordered_stages_or_a_clear_error(rest, beginning):
    try:
        found = [member.stage for member in batch.members("b", beginning + rest)]
        assert found and found == sorted(found)
    except Refusal as refusal:
        assert str(refusal).endswith(".")


@given(st.lists(st.binary(), min_size=1))
def test_a_packed_directory_unpacks_as_it_was(sources):
    members = [Member(1 + n // 2, f"d/\udcff\n{n}", f"{n}.sh", s) for n, s in enumerate(sources)]
    assert list(batch.members("d", batch.pack(members))) == members


@pytest.mark.parametrize("file", ["../x", "", ".", "a\0b", None])
def test_a_packed_script_cannot_name_a_path(file):
    with pytest.raises(Refusal, match="garbled"):
        list(batch.members("d", batch.pack([Member(1, "d/x", file, b":")])))
