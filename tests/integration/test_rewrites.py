"""A name in a spool is written again before its file is taken."""

import os
import shlex
import signal
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.rigs import needs, processes
from tests.rigs.tracer import Step, Tracer, resume
from tests.rigs.waiting import PATIENCE, until

pytestmark = pytest.mark.slow

# Nothing is taken until the config is changed, however slow the machine is.
HELD = 'settle = "1h"\nslots = 1\n'
WITHOUT_FANOTIFY = ["setpriv", "--bounding-set=-sys_admin"] if not os.geteuid() else []


def bash(daemon, script):
    """Run commands. $S is the spool, and `make WORD` prints a script that marks that word."""
    prelude = (
        f"S={daemon.spool}; make() {{ echo {shlex.quote(daemon.mark('WORD'))} | sed s/WORD/$1/; }}"
    )
    command = ["bash", "-ec", f"{prelude}\n{script}"]
    subprocess.run(command, check=True, cwd=daemon.scratch, env=daemon.env, timeout=2 * PATIENCE)


def take_all(daemon, status=0):
    daemon.configure('settle = "10ms"\nslots = 1')
    daemon.restart()
    return daemon.wait(status=status)


def protection(daemon):
    return daemon.json("status")["queues"][0]["protection"]


def until_guard_is_idle(daemon):
    (guard,) = daemon.processes("spoold-guard")
    until(lambda: processes.stat(guard)[0] == "S")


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
        "dotfile": "cp task $S/.draft; mv $S/.draft $S/dotfile.sh",
    }
    for way, command in ways.items():
        bash(daemon, f"for n in 1 2 3 4 5; do make {way}:$n > task; {command}; done")
    bash(daemon, "make same > task; for n in {1..99}; do cp task $S/same.sh; done")
    # The second begins with the first, as if it had been appended to.
    bash(daemon, "make one > task; cp task $S/more.sh; make two >> task; cp task $S/more.sh")
    take_all(daemon)

    trace = daemon.trace()
    for way in ways:
        assert [w for w in trace if w.startswith(f"{way}:")] == [f"{way}:{n}" for n in range(1, 6)]
    assert [trace.count(word) for word in ("same", "one", "two")] == [99, 2, 1]
    names = Counter(task["name"] for task in daemon.tasks())
    assert names == {f"{way}.sh": 5 for way in ways} | {"same.sh": 99, "more.sh": 2}
    until(lambda: not os.listdir(daemon.spool))


@pytest.mark.root
@pytest.mark.parametrize("way", ["cp -b", "cp --backup=numbered", "install -b"])
def test_a_script_that_the_next_write_makes_a_backup_of_still_runs(daemon, way):
    daemon.start(HELD)
    bash(daemon, f"for n in 1 2 3 4 5; do make $n > task; {way} task $S/task.sh; done")
    take_all(daemon)
    assert daemon.trace() == [*"12345"]


@pytest.mark.root
@pytest.mark.parametrize(
    "way",
    ["until cp $w.$n $S/task.sh; do :; done", "cp $w.$n $S/.$w; mv $S/.$w $S/task.sh"],
    ids=["cp", "mv"],
)
def test_four_writers_at_once_are_neither_lost_nor_mixed(daemon, way):
    """cp itself fails, having written nothing, if another makes the name that it found free."""
    daemon.start('settle = "1ms"')  # so that the daemon takes files in the midst of it
    words = [f"{writer}.{number}" for writer in "abcd" for number in range(25)]
    for length, word in enumerate(words):
        (daemon.scratch / word).write_text(f"# {'x' * 3000 * (length % 7)}\n{daemon.mark(word)}\n")
    bash(daemon, f"for w in a b c d; do for n in {{0..24}}; do {way}; done & done; wait")
    daemon.wait()
    assert sorted(daemon.trace()) == sorted(words)


@pytest.mark.root
def test_writers_that_never_pause_are_all_kept(daemon):
    daemon.start('settle = "1ms"')
    with ThreadPoolExecutor(8) as writers:
        list(writers.map(lambda number: daemon.drop("task.sh", daemon.mark(number)), range(200)))
    daemon.wait()
    assert sorted(map(int, daemon.trace())) == [*range(200)]


@pytest.mark.root
def test_writes_are_kept_while_the_daemon_is_stalled_or_dead(daemon):
    daemon.start(HELD)
    copies = "for n in {1..10}; do make $p$n > task; cp task $S/task.sh; done"
    daemon.process.send_signal(signal.SIGSTOP)
    bash(daemon, f"p=stalled; {copies}")
    daemon.kill()
    bash(daemon, f"p=dead; {copies}")
    daemon.start('settle = "10ms"\nslots = 1').wait()
    assert daemon.trace() == [f"{state}{n}" for state in ("stalled", "dead") for n in range(1, 11)]
    assert len(daemon.processes("spoold-guard")) == 1
    daemon.stop()
    assert not daemon.processes("spoold-guard")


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
    take_all(daemon)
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
def test_an_edit_in_place_and_a_change_of_time_are_no_new_drops(daemon):
    daemon.start(HELD)
    bash(daemon, "make before > $S/a.sh; make time > $S/b.sh; touch -m $S/b.sh")
    (path := daemon.spool / "a.sh").write_text(path.read_text().replace("before", "after"))
    take_all(daemon)
    assert sorted(daemon.trace()) == ["after", "time"]


def test_without_fanotify_a_write_is_kept_if_the_guard_is_in_time(daemon):
    daemon.start(HELD, wrapper=WITHOUT_FANOTIFY)
    assert protection(daemon) == "partial"
    for number, way in enumerate(["cp", "cp", "mv", "mv", "install", "cp"]):
        bash(daemon, f"make {number} > task; {way} task $S/task.sh")
        until_guard_is_idle(daemon)
    take_all(daemon)
    assert daemon.trace() == list("012345")


@pytest.mark.rig
@pytest.mark.parametrize("way", ["written", "moved in"])
@pytest.mark.parametrize("wrapper", [[], WITHOUT_FANOTIFY], ids=["as it is", "without fanotify"])
def test_a_drop_that_lands_as_the_guard_takes_up_its_spool_is_not_called_lost(daemon, wrapper, way):
    """It is then both among the files that the guard lists and among its first events."""
    daemon.start(HELD, wrapper=wrapper)
    (spool := daemon.root / "spool.d" / "q").mkdir(mode=0o700, parents=True)
    (guard,) = daemon.processes("spoold-guard")
    daemon.configure("settle = 0.01\n[queues.q]")
    with (
        open(spool / "a.sh" if way == "written" else daemon.scratch / "a.sh", "w") as file,
        Tracer(guard, "inotify_add_watch", halt=Step("inotify_add_watch", 1)) as tracer,
    ):
        reload = daemon.begin("reload")
        until(tracer.halted)
        print(daemon.mark("a"), file=file)
    if way == "moved in":
        os.rename(file.name, spool / "a.sh")
    resume(guard)
    assert reload.wait(PATIENCE) == 0
    daemon.wait()
    assert daemon.trace() == ["a"]


@pytest.mark.parametrize("way", ["in place", "moved in"])
def test_a_write_that_could_not_be_kept_is_a_failure_that_is_told(daemon, way):
    config = f"on_failure = '{daemon.mark('told')}'\nsettle = 1"
    daemon.start(config, wrapper=WITHOUT_FANOTIFY)
    for word in "abc":
        (daemon.scratch / word).write_text(daemon.mark(word))
    (guard,) = daemon.processes("spoold-guard")
    os.kill(guard, signal.SIGSTOP)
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
@pytest.mark.parametrize("blow", [signal.SIGSTOP, signal.SIGKILL], ids=lambda each: each.name)
def test_a_guard_that_stalls_or_dies_hangs_no_writer_and_is_replaced(daemon, blow):
    daemon.start(HELD)
    (guard,) = daemon.processes("spoold-guard")
    daemon.process.send_signal(signal.SIGSTOP)  # so nothing but the kernel can help
    os.kill(guard, blow)
    bash(daemon, "make first > $S/task.sh")
    daemon.process.send_signal(signal.SIGCONT)
    until(lambda: "is started again" in daemon.journal())
    assert protection(daemon) == "full"
    bash(daemon, "make second > $S/task.sh")
    take_all(daemon)
    assert daemon.trace() == ["first", "second"]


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


def test_a_script_that_was_cut_off_does_not_run(daemon):
    daemon.start(HELD)
    (daemon.scratch / "data/cache").mkdir(parents=True)
    command = f"rm -rf {daemon.scratch}/data"
    padding = "#" * (1023 - len(command)) + "\n"
    (daemon.scratch / "clean.sh").write_text(f"{padding}{command}/cache\n")
    bash(daemon, "(ulimit -f 1; ! cp clean.sh $S/) 2> /dev/null")
    assert (daemon.spool / "clean.sh").read_text().endswith("/data")
    daemon.drop("whole.sh", daemon.mark("whole").rjust(1023))
    daemon.drop("round.sh", f"{daemon.mark('round')}\n".rjust(1024))
    assert "it looks cut off" in take_all(daemon, status=1).stderr
    assert (daemon.scratch / "data/cache").exists()
    assert sorted(daemon.trace()) == ["round", "whole"]


def test_a_drop_follows_the_file_that_lands_just_after_it(daemon):
    daemon.start('settle = "10ms"')
    daemon.drop("dump.sh", daemon.mark("yesterday"))
    daemon.wait()
    clean = daemon.drop("clean.sh", f"# spoold: after=dump.sh\n{daemon.mark('clean')}")
    until(lambda: not clean.exists())
    time.sleep(0.3)  # the delay is the case itself
    daemon.drop("dump.sh", daemon.mark("tonight"))
    daemon.wait()
    assert daemon.trace() == ["yesterday", "tonight", "clean"]


@pytest.mark.rig
@pytest.mark.parametrize("step", [1, -1], ids=["by-name", "in-reverse"])
def test_a_long_chain_in_one_copy_runs_in_order(daemon, step):
    daemon.start()
    (daemon.scratch / "chain").mkdir()
    order = [f"{number}.sh" for number in range(1000 if step == 1 else 5000)][::step]
    for before, name in zip([None, *order], order, strict=False):
        header = f"# spoold: after={before}\n" if before else ""
        (daemon.scratch / "chain" / name).write_text(f"#!/bin/sh\n{header}{daemon.mark(name)}\n")
    bash(daemon, "cp chain/* $S/")
    while (ran := len(daemon.trace())) < len(order):  # it may take long, but must not stall
        until(lambda: len(daemon.trace()) > min(ran + 100, len(order) - 1))
    daemon.wait()
    assert daemon.trace() == order
