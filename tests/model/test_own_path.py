"""Where a script runs. acceptance/test_like_by_hand.py has the many ways to find one's own path."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from spoold.model import own_path
from tests.rigs.clock import Clock
from tests.rigs.waiting import until

HERE = 'cd "$(dirname "$0")"'
LOCKS_ITSELF = 'exec 9<"$0"; flock -n 9 || exit 0'
STANDALONE = f"# spoold: standalone\n{HERE}"


def write(daemon, name, text):
    path = daemon.scratch / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return path


def submit(daemon, *paths):
    return [*map(int, daemon.run("submit", *paths).stdout.split())]


def test_an_installed_script_runs_in_place_even_if_it_is_not_executable(daemon):
    Clock(daemon).step(120)
    daemon.start()
    text = "#!/bin/sh\ncd /proc/$$; tr '\\0' ' ' <cmdline; exit"
    path = write(daemon, "job.sh", text)
    assert daemon.run("submit", "--wait", path).stdout == f"/bin/sh {path} "


@pytest.mark.parametrize("age", [0, 120])
def test_the_last_word_before_a_script_is_its_path_as_when_bash_starts_it(daemon, age):
    Clock(daemon).step(age)
    daemon.start()
    path = write(daemon, "job.sh", '#!/bin/bash\necho "$_"\n')
    path.chmod(0o755)
    assert daemon.run("submit", "--wait", path).stdout == f"{path}\n"


@pytest.mark.parametrize(
    "text",
    [
        "#!/bin/bash\ndeclare -i n\nn='3 files'\necho done",
        "#!/bin/bash -u\necho $unset",
        "#!/bin/bash -n\nif then",
        "#!/usr/bin/perl -w --\nprint $0;",
    ],
)
def test_a_new_script_ends_as_it_does_by_hand(daemon, text):
    (path := write(daemon, "job", text)).chmod(0o755)
    by_hand = subprocess.run([path], capture_output=True, text=True)
    done = daemon.start().run("submit", "--wait", path, status=by_hand.returncode)
    assert done.stdout == by_hand.stdout


def test_a_script_that_needs_tidying_finds_its_neighbours_but_cannot_run_in_place(daemon):
    Clock(daemon).step(120)
    daemon.start()
    write(daemon, "app/data", "found")
    path = write(daemon, "app/a.sh", f"\ufeff#!/bin/bash\r\n{HERE}\r\ncat data\r\n")
    assert daemon.run("submit", "--wait", path).stdout == "found"
    path = write(daemon, "app/b.sh", f"{LOCKS_ITSELF}\r\n")
    assert "Save it without" in daemon.run("submit", "--wait", path, status=1).stderr


@pytest.mark.parametrize("given", ["current/job.sh", "current", "links", "links/job.sh"])
def test_a_script_fails_if_a_link_in_its_path_has_been_switched(daemon, given):
    daemon.start().run("pause")
    for release in "12":
        write(daemon, f"{release}/job.sh", f"{HERE}; cat config").chmod(0o755)
        write(daemon, f"{release}/config", release)
    (current := daemon.scratch / "current").symlink_to("1")
    (daemon.scratch / "links").mkdir()
    (daemon.scratch / "links/job.sh").symlink_to("../current/job.sh")
    (task,) = submit(daemon, given)
    current.unlink()
    current.symlink_to("2")
    daemon.run("resume")
    assert "Submit it again" in daemon.wait(task, status=1).stderr
    assert daemon.run("submit", "--wait", "current/job.sh").stdout == "2"


def test_the_trace_of_a_new_script_shows_only_the_commands_that_ran(daemon):
    path = write(daemon, "job.sh", "#!/bin/sh -x\necho $#\nexit\nsecret")
    assert daemon.run("run", path).stderr.startswith("+ echo 0\n+ exit\n")


def test_two_dots_after_a_link_lead_where_they_do_in_a_shell(daemon):
    write(daemon, "app/job.sh", f"{HERE}; pwd")
    write(daemon, "app/bin/tool", "")
    (daemon.scratch / "bin").symlink_to("app/bin")
    assert daemon.run("run", "bin/../job.sh").stdout == f"{daemon.scratch}/app\n"


def test_a_copy_that_asks_for_its_directory_is_refused_unless_it_is_standalone(daemon):
    text = f"{HERE}; {daemon.mark('ran')}"
    daemon.start().drop("job.sh", text)
    refusals = [daemon.run(command, "-", input=text, status=1) for command in ("submit", "run")]
    for done in daemon.wait("job.sh", status=1), *refusals:
        assert "Give its path to `spoold submit`" in done.stderr
    assert (daemon.states(), daemon.trace()) == ({"job.sh": "rejected"}, [])

    daemon.drop("comment.sh", f"  # {HERE}\n{daemon.mark('ran')}")
    daemon.wait("comment.sh")
    daemon.run("submit", "--wait", "--standalone", "-", input=text)
    daemon.run("run", "--standalone", "-", input=text)
    assert daemon.trace() == ["ran"] * 3


@pytest.mark.slow
def test_a_loop_that_writes_one_name_and_submits_it_runs_each_version(daemon):
    daemon.start("slots = 12")
    texts = {  # each is still running when the next is written
        "sh": f"{HERE}\nsleep 2.2\necho VERSION >>trace\n",
        "py": "import os, time\ntime.sleep(2.2)\n"
        "print('VERSION', file=open(os.path.dirname(__file__) + '/trace', 'a'))\n",
    }
    loop = 'for n in 1 2 3; do sed s/VERSION/$0-$n/ <<<"$1" >$0; spoold submit $0; sleep $2; done'
    names = {f"{pause}.{kind}": (texts[kind], pause) for pause in (0, 0.3, 2) for kind in texts}
    loops = [daemon.popen(["bash", "-ec", loop, name, *rest]) for name, rest in names.items()]
    assert not any(each.wait() for each in loops)
    daemon.wait()
    assert sorted(daemon.trace()) == sorted(f"{name}-{n}" for name in names for n in "123")


@pytest.mark.root
def test_a_directory_that_another_user_has_put_in_place_of_the_original_is_not_used(daemon):
    daemon.start().run("pause")
    scripts = {"a.py": "import planted", "b.sh": f"{HERE}; . ./planted.py", "c.sh": LOCKS_ITSELF}
    submit(daemon, *(write(daemon, f"made/{name}", text) for name, text in scripts.items()))
    write(daemon, "made/planted.py", "")
    for path in [daemon.scratch / "made", *daemon.scratch.glob("made/*")]:
        os.chown(path, 65534, 65534)
    daemon.run("resume")
    daemon.wait(status=1)
    assert "No module named 'planted'" in daemon.begin("log", 1).communicate()[1]
    assert all("another user" in daemon.show(task)["reason"] for task in (2, 3))


def test_each_version_of_a_generated_script_runs_or_fails_with_the_remedy(daemon):
    daemon.start("slots = 1").run("pause")
    versions = {
        "plain.sh": "echo {} >>trace",
        "here.sh": f"{HERE}; echo {{}} | awk '{{{{print $0}}}}' >>trace",
        "file.py": "print({}, file=open(__file__[:-7] + 'trace', 'a'))",
        "plain.pl": "#!/usr/bin/perl\nopen F, '>>trace'; print F \"{}\\n\"",
        "locks.sh": f"{LOCKS_ITSELF}; echo {{}} >>trace",
        "free.sh": "# spoold: standalone\npgrep -x none; echo {} >>trace",
    }
    for number in 1, 2:
        submit(daemon, *(write(daemon, n, text.format(number)) for n, text in versions.items()))
    (daemon.scratch / "plain.sh").unlink()
    gone = write(daemon, "gone/job.sh", f"{HERE}; echo never >>trace")
    submit(daemon, gone, write(daemon, "gone/job.py", "print(3, file=open('trace', 'a'))"))
    shutil.rmtree(gone.parent)
    daemon.run("resume")
    daemon.wait(status=1)

    assert daemon.trace() == ["1"] * 5 + ["2"] * 6 + ["3"]
    changed, removed = (task["reason"] for task in daemon.tasks("--state", "failed"))
    assert "locks.sh has changed since it was submitted. Give each version a path" in changed
    assert f"its own directory, {gone.parent}: No such file" in removed


def test_a_script_that_is_overwritten_while_it_runs_in_place_does_not_succeed(daemon):
    daemon.start()
    text = f"{LOCKS_ITSELF}; {daemon.traced('a', daemon.gate())}; exit 0\n"
    submit(daemon, write(daemon, "job.sh", text))
    daemon.until_marked("+a")
    write(daemon, "job.sh", "echo another")
    daemon.open()
    assert "job.sh was overwritten while it ran" in daemon.wait(1, status=1).stderr


def saved(daemon, task):
    note = daemon.show(task)["history"][-1]["note"]
    until(lambda: note in daemon.journal())
    return Path(note.removeprefix("what it saved beside itself is in "))


def test_what_a_dropped_script_saves_beside_itself_is_kept_until_its_history_goes(daemon):
    daemon.start("slots = 1\nsettle = 0.01")
    daemon.drop("a.sh", f"{STANDALONE}; mkdir backups; echo dump >backups/x")
    daemon.drop("b.sh", f'{STANDALONE}; echo dump >x; rm "$0"')
    daemon.drop("c.sh", f"{STANDALONE}; ls")
    daemon.drop("d.sh", f"{STANDALONE}; nohup sh -c '{daemon.gate()}; echo late >x' &>/dev/null &")
    daemon.wait()
    places = [saved(daemon, name) for name in ("a.sh", "b.sh", "d.sh")]
    assert (places[0] / "backups/x").read_text() == (places[1] / "x").read_text() == "dump\n"
    assert daemon.log("c.sh") == "c.sh\n"
    assert str(places[0]) in daemon.run("show", "a.sh").stdout
    until(places[2].exists)
    daemon.open()
    until((places[2] / "x").exists)
    daemon.run("prune", "--older-than", "0")
    assert not any(place.exists() for place in places)


def test_what_a_script_has_saved_outlives_its_runner(daemon):
    daemon.start()
    daemon.submit(f"{STANDALONE}; echo dump >x; {daemon.mark('$PPID')}; sleep 600")
    os.kill(int(until(daemon.trace)[0]), signal.SIGKILL)
    daemon.wait(1, status=1)
    assert (saved(daemon, 1) / "x").read_text() == "dump\n"


def test_run_keeps_what_a_script_from_stdin_saves(daemon):
    env = daemon.env | {"TMPDIR": str(daemon.scratch)}
    said = daemon.run("run", "-", input=f"{STANDALONE}; echo dump >x", env=env).stderr
    (kept,) = daemon.scratch.glob("spoold-*/x")
    assert f"saved beside itself is in {kept.parent}" in said


@pytest.mark.parametrize(
    ("text", "need"),
    [
        ("# cat $0\necho hello", None),
        ("awk '\n{ line = $0 }\n!seen[$0]++ { print $0 }' file", None),
        ('echo "usage: $0 FILE"; name=$(basename "$0") short=${0##*/}', None),
        ('[ "$0" = "$BASH_SOURCE" ] && main', None),
        ("source /etc/profile", None),
        ('cd "$(dirname -- "$(readlink -f "$0")")"', "directory"),
        ('dir=$(dirname "${BASH_SOURCE[0]:-$0}")', "directory"),
        ('exec flock -n "$0" "$0" "$@"', "file"),
        ('echo "$("$0" again)"', "file"),
        ('me=$0; tail -n 1 "$me"', "file"),
    ],
)
def test_a_new_shell_script_needs_its_file_only_if_it_may_open_it(text, need):
    assert own_path.need_of(["/bin/bash"], text.encode()) == need


def test_short_scripts_that_share_a_file_each_run_whole_under_their_own_name(daemon):
    daemon.start("slots = 1").run("pause")
    scripts = {"a.sh": "echo a long line; echo and more", "b.sh": "missing", "c.sh": 'ls "${0%/*}"'}
    for name, text in [*scripts.items(), ("a.sh", "echo a")]:
        daemon.submit(text, "--name", name, "--standalone")
    daemon.run("resume")
    daemon.wait(status=1)
    assert [*map(daemon.log, (2, 3, 4))] == ["", "c.sh\n", "a\n"]
    assert "/b.sh: line 1: missing" in daemon.run("log", 2).stderr
