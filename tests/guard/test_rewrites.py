"""A name in a spool is written again before its file is taken."""

import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.guard.writers import (
    HELD,
    WITHOUT_FANOTIFY,
    bash,
    guard_of,
    is_idle,
    protection,
    rejected,
    stall,
    take_all,
)
from tests.rigs import needs
from tests.rigs.waiting import until

pytestmark = pytest.mark.slow


@pytest.mark.root
def test_each_write_to_one_name_runs_once_and_in_order(daemon):
    needs.tools("rsync")
    daemon.start(HELD)
    assert protection(daemon) == "full"
    ways = {
        "cp": "cp task $S/cp.sh",
        "cp-p": "touch -d 2020-01-01 task; cp -p task $S/cp-p.sh",
        "echo": 'echo "$(<task)" > $S/echo.sh',
        "dd": "dd status=none conv=notrunc if=task of=$S/dd.sh",
        "install": "install task $S/install.sh",
        "rsync": "rsync -I task $S/rsync.sh",
        "inplace": "rsync -I --inplace task $S/inplace.sh",
        "tar": "mv task tar.sh; tar c tar.sh | tar x -C $S",
        "reader": 'read -r < $S/reader.sh || :; echo "$(<task)" > $S/reader.sh',
        "dotfile": "cp task $S/.draft; mv $S/.draft $S/dotfile.sh",
    }
    for way, command in ways.items():
        bash(daemon, f"for n in 1 2 3; do make {way}:$n > task; {command}; done")
    bash(daemon, "make same > task; for n in {1..9}; do cp task $S/same.sh; done")
    bash(daemon, "make scp > task; for n in 1 2 3; do rsync -I --inplace task $S/scp.sh; done")
    # The second begins with the first, as if it had been appended to.
    bash(daemon, "make one > task; cp task $S/more.sh; make two >> task; cp task $S/more.sh")
    take_all(daemon)

    trace = daemon.trace()
    for way in ways:
        assert [w for w in trace if w.startswith(f"{way}:")] == [f"{way}:{n}" for n in range(1, 4)]
    assert [trace.count(word) for word in ("same", "scp", "one", "two")] == [9, 3, 2, 1]
    names = Counter(task["name"] for task in daemon.tasks())
    assert names == {f"{way}.sh": 3 for way in ways} | {"same.sh": 9, "scp.sh": 3, "more.sh": 2}
    until(lambda: not os.listdir(daemon.spool))


@pytest.mark.root
def test_a_script_that_the_next_write_makes_a_backup_of_still_runs(daemon):
    daemon.start(HELD)
    for name, way in enumerate(["cp -b", "cp --backup=numbered", "install -b"]):
        bash(daemon, f"for n in 1 2 3; do make {name}$n > task; {way} task $S/{name}.sh; done")
    take_all(daemon)
    by_name = sorted(daemon.trace(), key=lambda word: word[0])
    assert by_name == [f"{name}{n}" for name in "012" for n in "123"]


@pytest.mark.root
@pytest.mark.parametrize(
    "way",
    [
        "until cp $w.$n $S/task.sh; do :; done",
        "until install $w.$n $S/task.sh; do :; done",
        "cp $w.$n $S/.$w; mv $S/.$w $S/task.sh",
    ],
    ids=["cp", "install", "mv"],
)
def test_four_writers_at_once_are_neither_lost_nor_mixed(daemon, way):
    """A tool fails if another takes its name away. It may have written its script all the same."""
    daemon.start('settle = "1ms"')  # so that the daemon takes files in the midst of it
    words = [f"{writer}.{number}" for writer in "abcd" for number in range(25)]
    for length, word in enumerate(words):
        (daemon.scratch / word).write_text(f"# {'x' * 3000 * (length % 7)}\n{daemon.mark(word)}\n")
    way = way.replace("do :", "do echo $w.$n >> failed")
    bash(daemon, f"for w in a b c d; do for n in {{0..24}}; do {way}; done & done; wait; >> failed")
    daemon.wait()
    ran, failed = Counter(daemon.trace()), (daemon.scratch / "failed").read_text().split()
    assert Counter(words) <= ran <= Counter(words + failed)


@pytest.mark.root
def test_writers_that_never_pause_are_all_kept(daemon):
    daemon.start('settle = "1ms"')
    with ThreadPoolExecutor(8) as writers:
        list(writers.map(lambda number: daemon.drop("task.sh", daemon.mark(number)), range(200)))
    daemon.wait()
    assert sorted(map(int, daemon.trace())) == [*range(200)]


@pytest.mark.root
def test_two_daemons_on_one_spool_keep_each_write_once(make_daemon):
    first, second = make_daemon(), make_daemon()
    first.start()
    second.start(f'spool = "{first.spool}"')
    bash(first, "for n in {1..20}; do make $n > task; cp task $S/task.sh; done")
    until(lambda: not os.listdir(first.spool))
    for each in (first, second):
        each.wait()
    assert sorted(map(int, first.trace())) == [*range(1, 21)]


@pytest.mark.parametrize("wrapper", [[], WITHOUT_FANOTIFY], ids=["as-it-is", "without-fanotify"])
def test_what_follows_a_copy_at_once_leaves_one_run_of_the_final_text(daemon, wrapper):
    daemon.start(HELD, wrapper=wrapper)
    follow_ups = {
        "touch": "touch $F",
        "chmod": "chmod +x $F",
        "cat": "cat $F > /dev/null",
        "append": "make appended >> $F",
        "sed": "sed -i s/sed/edited/ $F",
        "backup": "sed -i.bak s/backup/edited-with-backup/ $F",
        "rename": "mv $F $S/other.sh",
        "remove": "rm $F",
    }
    for name, command in follow_ups.items():
        bash(daemon, f"F=$S/{name}.sh; make {name} > task; cp task $F; {command}")
    assert "it was replaced" in take_all(daemon, status=1).stderr
    assert sorted(rejected(daemon)) == ["backup.sh", "sed.sh"]
    final = [
        "touch",
        "chmod",
        "cat",
        "append",
        "appended",
        "edited",
        "edited-with-backup",
        "rename",
    ]
    assert sorted(daemon.trace()) == sorted(final)


@pytest.mark.root
def test_a_change_of_time_and_a_rename_there_and_back_are_no_new_drops(daemon):
    daemon.start(HELD)
    bash(daemon, "make time > $S/a.sh; touch -m $S/a.sh")
    bash(daemon, "make back > $S/b.sh; mv $S/b.sh $S/b.tmp; mv $S/b.tmp $S/b.sh")
    take_all(daemon)
    assert sorted(daemon.trace()) == ["back", "time"]


def test_a_drop_that_another_is_renamed_over_is_rejected_and_kept(daemon):
    daemon.start(HELD)
    for name in ("XXjob001", "other.sh"):
        bash(daemon, f"make {name} > $S/{name}; mv $S/{name} $S/job.sh")
        protection(daemon)  # by now the guard has seen it
    take_all(daemon, status=1)
    (kept,) = daemon.spool.glob(".rejected/*/*job.sh")
    assert "XXjob001" in kept.read_text()
    assert daemon.trace() == ["other.sh"]


def test_without_fanotify_a_write_is_kept_if_the_guard_is_in_time(daemon):
    daemon.start(HELD, wrapper=WITHOUT_FANOTIFY)
    assert protection(daemon) == "partial"
    for number, way in enumerate(["cp", "cp", "mv", "mv", "install", "cp"]):
        bash(daemon, f"make {number} > task; {way} task $S/task.sh")
        until(lambda: is_idle(guard_of(daemon)))
    take_all(daemon)
    assert daemon.trace() == list("012345")


@pytest.mark.parametrize("way", ["in place", "moved in"])
def test_a_write_that_could_not_be_kept_is_a_failure_that_is_told(daemon, way):
    config = f"on_failure = '{daemon.mark('told')}'\nsettle = 1"
    daemon.start(config, wrapper=WITHOUT_FANOTIFY)
    for word in "abc":
        (daemon.scratch / word).write_text(daemon.mark(word))
    stall(guard := guard_of(daemon))
    for word in "abc":
        if way == "in place":
            daemon.drop("task.sh", f"#!/bin/sh\n\n\n{daemon.mark(word)}\n")
        else:
            (daemon.scratch / word).rename(daemon.spool / "task.sh")
    os.kill(guard, signal.SIGCONT)
    daemon.until_count("rejected", 2)
    assert "it is lost: its name was written again" in daemon.wait(status=1).stderr
    until(lambda: sorted(daemon.trace()) == ["c", "told", "told"])
    until(lambda: not os.listdir(daemon.spool))


@pytest.mark.root
def test_a_writer_waits_for_another_only_so_long_and_their_mix_never_runs(daemon):
    daemon.start('settle = "10ms"')
    with open(daemon.spool / "task.sh", "w") as slow:
        print("# the first half", file=slow, flush=True)
        bash(daemon, "make second > task; cp task $S/task.sh")
        print(daemon.mark("first"), file=slow)
    daemon.until_count("rejected", 1)
    assert "may be a mix of two scripts" in daemon.wait(status=1).stderr
    assert daemon.trace() == []


@pytest.mark.parametrize(
    ("wrapper", "first_line"),
    [pytest.param([], "", marks=pytest.mark.root), (WITHOUT_FANOTIFY, "#!/bin/sh\n")],
    ids=["with-fanotify", "without"],
)
def test_the_tail_of_a_script_that_was_taken_does_not_run(daemon, wrapper, first_line):
    daemon.start('settle = "10ms"', wrapper=wrapper)

    def append(text):
        with open(daemon.spool / "job.sh", "a") as file:
            print(text, file=file)
        return daemon.wait("job.sh", status=None)

    assert append(f"{first_line}cd {daemon.scratch}").returncode == 0
    refused = append(daemon.mark("tail"))
    assert refused.returncode == 1 and "only the tail of a script" in refused.stderr
    (kept,) = daemon.spool.glob(".rejected/*/*job.sh")
    assert "tail" in kept.read_text()
    assert append(f"#!/bin/sh\n{daemon.mark('whole')}").returncode == 0
    assert daemon.trace() == ["whole"]


def test_a_draft_may_be_built_by_appending_again_and_again(daemon):
    daemon.start('settle = "10ms"')
    for word in "ab":
        bash(daemon, f"make {word} >> $S/.draft; make {word} >> $S/.draft; mv $S/.draft $S/job.sh")
        daemon.wait("job.sh")
    assert daemon.trace() == list("aabb")
