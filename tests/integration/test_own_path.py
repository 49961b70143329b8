"""A script that looks at its own path: its neighbours, what it saves, and its lock on itself."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from spoold.errors import Refusal
from spoold.model import own_path
from tests.rigs.waiting import until

HERE = 'cd "$(dirname "$0")"'
BASH_HERE = 'cd "$(dirname "${BASH_SOURCE[0]}")"'
LOCKS_ITSELF = 'exec 9<"$0"; flock -n 9 || exit 0'

# Each prints the file `data` that lies beside it.
FINDERS = {
    "dirname.sh": 'cat "$(dirname "$0")/data"',
    "posix.sh": '#!/bin/sh -\ncat "${0%/*}/data"',
    "readlink.sh": 'cat "$(dirname "$(readlink -f "$0")")/data"',
    "windows.sh": f"\ufeff#!/bin/bash\r\n{HERE}\r\ncat data\r\n",
    "source.sh": f"{BASH_HERE}; cat data",
    "guarded.sh": f'main() {{ {HERE}; cat data; }}\n[[ ${{BASH_SOURCE[0]}} == "$0" ]] && main',
    "library.sh": ". app/library",
    "caller.sh": 'source "$(dirname "$0")/lib/caller.sh"',
    "nested.sh": ". ./app/lib/outer.sh",
    "file.py": "import pathlib; print(end=pathlib.Path(__file__).with_name('data').read_text())",
    "frame.py": "import inspect as i, inspect\nme = inspect.getfile(i.currentframe())\n"
    "print(end=open(me.replace('frame.py', 'data')).read())",
    "import.py": "import neighbour",
    "pool.py": "import multiprocessing as m\ndef f(): import neighbour\n"
    "if __name__ == '__main__': m.get_context('spawn').Process(target=f).start()",
    "findbin.pl": "#!/usr/bin/perl\n$_ = __FILE__; s|[^/]*$|data|; open F, $_; print <F>",
}


def write(daemon, name, text):
    path = daemon.scratch / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return path


def submit(daemon, *paths):
    return [*map(int, daemon.run("submit", *paths).stdout.split())]


def test_a_submitted_script_finds_its_neighbours_and_keeps_what_it_saves(daemon):
    daemon.start("slots = 4")
    write(daemon, "app/data", "found")
    write(daemon, "app/library", f"{HERE}; cat data")
    write(daemon, "app/lib/caller.sh", 'cat "$(dirname "${BASH_SOURCE[-1]}")/data"')
    write(daemon, "app/lib/outer.sh", '. "${BASH_SOURCE[0]%/*}/caller.sh"')
    write(daemon, "app/neighbour.py", "print(end='found')")
    ids = submit(daemon, *(write(daemon, f"app/{name}", text) for name, text in FINDERS.items()))
    submit(daemon, write(daemon, "app/save.sh", f"{HERE}; mkdir backups; echo dump >backups/x"))
    daemon.wait()
    for task, name in zip(ids, FINDERS, strict=True):
        assert next(daemon.state.glob(f"output/*/{task}/1/stdout.0")).read_text() == "found", name
    assert (daemon.scratch / "app/backups/x").read_text() == "dump\n"


@pytest.mark.parametrize(
    ("library", "state"),
    [
        ('home=$(dirname "${BASH_SOURCE[1]}")', "failed"),
        ('log() { echo "${BASH_SOURCE[1]##*/}: $*"; } # see ${BASH_SOURCE[1]}', "succeeded"),
    ],
)
def test_a_changed_script_fails_only_if_its_library_would_look_for_the_copy(daemon, library, state):
    daemon.start().run("pause")
    path = write(daemon, "job.sh", f". {write(daemon, 'library.sh', library)}")
    submit(daemon, path)
    path.write_text("exit 3")
    daemon.run("resume")
    daemon.wait(1, status=int(state == "failed"))
    assert ("has changed since" in daemon.run("show", 1).stdout) == (state == "failed")


@pytest.mark.parametrize("how", ["submitted", "dropped"])
def test_a_script_that_locks_itself_runs_once_at_a_time(daemon, how):
    daemon.start("slots = 2\nsettle = 0.01")
    path = write(daemon, "job.sh", f"{LOCKS_ITSELF}; {daemon.traced('a', daemon.gate())}")
    for _ in range(2):
        submit(daemon, path) if how == "submitted" else daemon.drop(path.name, path.read_text())
        daemon.until_marked("+a")
    daemon.until_count("succeeded", 1)
    daemon.open()
    daemon.wait()
    assert daemon.trace() == ["+a", "-a"]
    until(lambda: not any(path.is_file() for path in daemon.state.glob("work/*")))


@pytest.mark.parametrize("how", ["submitted", "dropped"])
def test_a_script_that_looks_for_its_own_process_finds_it(daemon, how):
    daemon.start("slots = 2\nsettle = 0.01")
    guard = 'pgrep -x "$(basename "$0")" >$SPOOLD_ROOT/seen; grep -qvx $$ $SPOOLD_ROOT/seen && exit'
    name = f"{os.urandom(4).hex()}.sh"
    path = write(daemon, name, f"#!/bin/bash\n{guard}\n{daemon.traced('a', daemon.gate())}")
    for _ in range(2):
        submit(daemon, path) if how == "submitted" else daemon.drop(name, path.read_text())
        daemon.until_marked("+a")
    daemon.until_count("succeeded", 1)
    daemon.open()
    daemon.wait()
    assert daemon.trace() == ["+a", "-a"]


@pytest.mark.parametrize(
    "text",
    [
        'D=$(dirname "$0"); . "$D/env.sh"; echo $X',
        'DIR=$(cd "$(dirname "$0")" && pwd)\n# shellcheck source=env.sh\nsource "$DIR/env.sh"',
        'D="$( cd -- "$( dirname -- "${BASH_SOURCE[0]}" )" &> /dev/null && pwd )"\n. "${D}"/env.sh',
        'D=$(dirname "$(readlink -f "$0")")\ncd "$D" || exit\n. ./env.sh',
        'cd "$(dirname "$0")"; . ./env.sh',
        'cd "$(dirname "$0")/.." && mkdir backups',
    ],
)
def test_the_usual_ways_to_a_neighbour_are_known(text):
    with pytest.raises(Refusal, match="by its full path"):
        own_path.require_no_neighbour(text.encode())


@pytest.mark.parametrize(
    "text",
    [
        'D=$(dirname "$0")\necho X=1 >"$D/env.sh"\n. "$D/env.sh"',
        'D=$(dirname "$0")\nD=/etc/app\n. "$D/env.sh"',
        'D=$(dirname "$0")\n. "$D/env.sh" || true',
        'cd "$(dirname "$0")"\ncd /srv/app\n. ./env.sh',
        'echo "$0"\n. ./env.sh',
    ],
)
def test_a_script_that_can_do_without_its_neighbours_is_let_through(text):
    assert own_path.require_no_neighbour(text.encode()) is None


def test_a_copy_that_sources_a_neighbour_fails_with_the_remedy(daemon):
    text = f'source "$(dirname "$0")/env.sh"\n{daemon.mark("ran")}'
    daemon.start().drop("job.sh", text)
    for done in daemon.wait("job.sh", status=1), daemon.run("run", "-", input=text, status=1):
        assert "it reads env.sh from its own directory" in done.stderr
    assert daemon.trace() == []


@pytest.mark.root
def test_a_directory_that_another_user_has_put_in_place_of_the_original_is_not_used(daemon):
    daemon.start().run("pause")
    scripts = {"a.py": "import planted", "b.sh": f"{HERE}; . ./planted.py", "c.sh": BASH_HERE}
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
    }
    for number in 1, 2:
        submit(daemon, *(write(daemon, n, text.format(number)) for n, text in versions.items()))
    (daemon.scratch / "plain.sh").unlink()
    gone = write(daemon, "gone/job.sh", f"{HERE}; echo never >>trace")
    submit(daemon, gone, write(daemon, "gone/job.py", "print(3, file=open('trace', 'a'))"))
    shutil.rmtree(gone.parent)
    daemon.run("resume")
    daemon.wait(status=1)

    assert daemon.trace() == ["1"] * 4 + ["2"] * 5 + ["3"]
    changed, removed = (task["reason"] for task in daemon.tasks("--state", "failed"))
    assert "locks.sh has changed since it was submitted. Give each version a path" in changed
    assert f"its own directory, {gone.parent}: No such file" in removed


def test_a_script_that_is_overwritten_while_it_runs_in_place_does_not_succeed(daemon):
    daemon.start()
    text = f"{BASH_HERE}; {daemon.traced('a', daemon.gate())}; exit 0\n"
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
    daemon.drop("a.sh", f"{HERE}; mkdir backups; echo dump >backups/x")
    daemon.drop("b.sh", f'{HERE}; echo dump >x; rm "$0"')
    daemon.drop("c.sh", f"{HERE}; ls")
    daemon.drop("d.sh", f"{HERE}; nohup sh -c '{daemon.gate()}; echo late >x' >/dev/null 2>&1 &")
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
    daemon.submit(f"{HERE}; echo dump >x; {daemon.mark('$PPID')}; sleep 600")
    os.kill(int(until(daemon.trace)[0]), signal.SIGKILL)
    daemon.wait(1, status=1)
    assert (saved(daemon, 1) / "x").read_text() == "dump\n"


def test_run_keeps_what_a_script_from_stdin_saves(daemon):
    env = daemon.env | {"TMPDIR": str(daemon.scratch)}
    said = daemon.run("run", "-", input=f"{HERE}; echo dump >x", env=env).stderr
    (kept,) = daemon.scratch.glob("spoold-*/x")
    assert f"saved beside itself is in {kept.parent}" in said


@pytest.mark.parametrize(
    ("text", "need", "is_aliased"),
    [
        ("echo hello # not $BASH_SOURCE", None, False),
        ("tar cf x .\n", None, False),
        ("awk '\n{ line = $0 }\n' file", "name", True),
        ('echo "usage: $0 FILE"; name=$(basename "$0") short=${0##*/}', "name", True),
        ('[[ ${BASH_SOURCE[0]} == "$0" ]] && main', None, False),
        ("(return 0 2>/dev/null) || main", None, False),
        ("source /etc/profile", "name", True),
        ('cd "$(dirname -- "$0")"', "directory", True),
        ('exec flock -n "$0" "$0" "$@"', "file", False),
        ("sed '1,/^END/d' $0 | tar x", "file", False),
        ('dir=$(dirname "${BASH_SOURCE[0]:-$0}")', "file", False),
    ],
)
def test_a_shell_script_needs_its_original_only_if_it_could_tell(text, need, is_aliased):
    placement = own_path.place(["/bin/bash"], "job.sh", text.encode(), "/srv/job.sh")
    assert (placement.need, "/srv/job.sh" in placement.argv) == (need, is_aliased)


def test_short_scripts_that_share_a_file_each_run_whole_under_their_own_name(daemon):
    daemon.start("slots = 1").run("pause")
    scripts = {"a.sh": "echo a long line; echo and more", "b.sh": "missing", "c.sh": 'ls "${0%/*}"'}
    for name, text in [*scripts.items(), ("a.sh", "echo a")]:
        daemon.submit(text, "--name", name)
    daemon.run("resume")
    daemon.wait(status=1)
    assert [*map(daemon.log, (2, 3, 4))] == ["", "c.sh\n", "a\n"]
    assert "/b.sh: line 1: missing" in daemon.run("log", 2).stderr
