"""However a file arrives, and whatever it is called, the right bytes run once."""

import os
import shutil
import signal
import socket
import subprocess
import time

import pytest

from tests.rigs import needs
from tests.rigs.waiting import until

SETTLED = 'settle = "20ms"\n'
# For a writer that pauses between two closes, however slow the machine is.
PATIENT = 'settle = "2s"\n'


def test_a_file_that_is_held_open_runs_once_and_whole(daemon):
    daemon.start(SETTLED)
    with open(daemon.spool / "slow.sh", "w") as file:
        print(daemon.mark("first"), file=file, flush=True)
        for number in range(3):  # these come later, and are not held up
            daemon.drop(f"{number}.sh", ":")
            daemon.wait(f"{number}.sh")
        assert daemon.trace() == []
        print(daemon.mark("second"), file=file)
    daemon.wait("slow.sh")
    assert daemon.trace() == ["first", "second"]


def test_quick_appends_are_one_file(daemon):
    daemon.start(PATIENT)
    for word in "abc":
        with open(daemon.spool / "job.sh", "a") as file:
            print(daemon.mark(word), file=file)
    daemon.wait("job.sh")
    assert daemon.trace() == ["a", "b", "c"]


@pytest.mark.slow
def test_the_writer_may_still_stat_chmod_and_touch_its_file(daemon):
    daemon.start(PATIENT)
    path = daemon.drop("job.sh", daemon.mark("ran"))
    time.sleep(0.05)  # the writer's pause is the case itself
    path.stat()
    path.chmod(0o755)
    os.utime(path)
    daemon.wait("job.sh")
    assert (daemon.trace(), len(daemon.tasks())) == (["ran"], 1)


def test_every_way_of_bringing_a_file_runs_it_once(daemon):
    needs.tools("rsync")
    daemon.start()
    ways = {
        "cp": "cp $F $S/",
        "cp-p": "cp -p $F $S/",
        "mv": "mv $F $S/",
        "ln": "ln $F $S/",
        "install": "install -m 400 $F $S/",
        "rsync": "rsync -a $F $S/",
        "tar": "tar c $F | tar x -C $S",
        "renamed": "cp $F $S/.$F.Ab12Cd && mv $S/.$F.Ab12Cd $S/$F",
    }
    for name, command in ways.items():
        (daemon.scratch / f"{name}.sh").write_text(daemon.mark(name))
        env = daemon.env | {"F": f"{name}.sh", "S": str(daemon.spool)}
        subprocess.run(command, shell=True, check=True, cwd=daemon.scratch, env=env)
    daemon.wait()
    assert sorted(daemon.trace()) == sorted(ways)
    assert daemon.states() == {f"{name}.sh": "succeeded" for name in ways}
    assert [daemon.show(f"{name}.sh")["note"] for name in ("cp", "mv", "renamed")] == [None] * 3
    until(lambda: not os.listdir(daemon.spool))


def test_a_namesake_of_a_running_task_is_another_task(daemon):
    daemon.start(SETTLED + "slots = 2")
    daemon.drop("job.sh", f"{daemon.mark('on')}; {daemon.gate()}\necho old; exit 3")
    daemon.until_marked("on")
    daemon.drop("job.sh", "echo new")
    daemon.wait("job.sh")
    daemon.open()
    daemon.wait("1", status=1)
    assert (daemon.log(1), daemon.log(2)) == ("old\n", "new\n")
    assert [task["exit_code"] for task in daemon.tasks()] == [3, 0]


def test_leftovers_are_left_alone_and_listed(daemon):
    daemon.start(SETTLED)
    leftovers = ["job.sh~", ".job.sh.swp", "#job.sh#", "a.swp", "a.tmp", "a.part", "a.filepart"]
    leftovers += [
        "a.crdownload",
        "a.sh.dpkg-new",
        "a.rpmnew",
        "job.sh.4f1c9a2e.partial",
        "a.sh.bak",
    ]
    for name in [*leftovers, "job.sh"]:
        daemon.drop(name, daemon.mark("ran"))
    daemon.drop("empty.sh", "")
    daemon.wait()
    assert daemon.trace() == ["ran"]
    listed = daemon.json("status")["queues"][0]["left_alone"]
    assert {file["name"] for file in listed} == {*leftovers, "empty.sh"}


def test_a_name_that_is_left_alone_never_gives_an_older_result(daemon):
    daemon.start(SETTLED)
    daemon.drop("job.sh", ":")
    daemon.drop("job.sh~", ":")
    daemon.wait("job*")
    daemon.drop("job.sh", "")
    for pattern in ("job.sh", "job*"):
        assert "will not run: it is empty" in daemon.wait(pattern, status=1).stderr


NAMES = ["a b.sh", "a(1).sh", "-x.sh", "50%s.sh", "backup.v1.2.sh", "任务.sh", "$(touch x).sh"]
NAMES += ["[red]a.sh", "it's.sh", "\x1b[31m.sh", "two\nlines.sh", "\udcff.sh", "n" * 252 + ".sh"]


@pytest.mark.slow
def test_a_name_is_never_code_an_option_or_an_escape(daemon):
    daemon.start(SETTLED)
    for number, name in enumerate(NAMES):
        daemon.drop(name, f'printf %s "${{0##*/}}" > {daemon.scratch}/{number}')
    daemon.wait()
    for number, name in enumerate(NAMES):
        assert (daemon.scratch / str(number)).read_bytes() == os.fsencode(name)
        daemon.run("wait", "--", name)
    assert "\x1b" not in daemon.journal() + daemon.run("list").stdout
    assert all(line[:4].isdigit() for line in daemon.journal().splitlines())


def test_each_kind_of_script_finds_its_interpreter(daemon):
    daemon.start(SETTLED)
    scripts = {
        "shebang.txt": "#!/bin/sh -e\necho ok; false; echo not reached",
        "env.x": "#!/usr/bin/env python3\nprint('ok')",
        "bare.py": "print('ok')",
        "bare.bash": "[[ -n $BASH ]] && echo ok",
        "bare": "[[ -n $BASH ]] && echo ok",
        "sbin.sh": "command -v ldconfig >/dev/null && echo ok",
    }
    for name, script in scripts.items():
        daemon.drop(name, script).chmod(0o444)
    shutil.copy("/bin/pwd", daemon.spool / "program.bin")
    daemon.wait(status=1)
    assert {name: daemon.log(name) for name in scripts} == dict.fromkeys(scripts, "ok\n")
    assert daemon.log("program.bin").startswith("/")


@pytest.mark.parametrize("line", ["#!/opt/none/perl9 -w", "#!/usr/bin/env perl9"])
def test_a_missing_interpreter_is_named(daemon, line):
    daemon.start(SETTLED)
    daemon.drop("job.pl", f"{line}\nprint 1;")
    assert "perl9" in daemon.wait("job.pl", status=1).stderr
    assert daemon.show("job.pl")["state"] == "failed"


CLEAN = "#!/bin/sh\n# spoold: env=WORD=café\ncat <<END\n$WORD 任务\nEND\nexit 4\n"
SAVED = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "bom-crlf-blank": "\ufeff\r\n\r\n" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no-last-newline": CLEAN.rstrip(),
    "trailing-spaces": CLEAN.replace("sh\n", "sh  \n").replace("é\n", "é \t\n"),
}


@pytest.mark.slow
def test_a_script_as_people_save_it_runs_as_the_clean_one_and_the_original_is_kept(daemon):
    daemon.start(SETTLED)
    for name, text in SAVED.items():
        daemon.drop(name, text)
    daemon.wait(status=1)
    assert {task["exit_code"] for task in daemon.tasks()} == {4}
    for name, text in SAVED.items():
        assert daemon.log(name) == "café 任务\n"
        assert daemon.run("show", "--script", name, text=False).stdout == text.encode()


def test_other_bytes_pass_untouched(daemon):
    daemon.start(SETTLED)
    archive = b"\r\n" + bytes(range(256)) + b"\r\n"
    daemon.drop("self.sh", b'echo caf\xe9; tail -n +2 "$0"; exit\n' + archive)
    daemon.wait("self.sh")
    assert daemon.run("log", "self.sh", text=False).stdout == b"caf\xe9\n" + archive


def test_what_cannot_run_is_rejected_with_advice_and_kept(daemon):
    daemon.start(SETTLED)
    (daemon.spool / "link.sh").symlink_to("/bin/true")
    (daemon.scratch / "folder").mkdir()
    (daemon.scratch / "folder" / "inner").write_text("precious")
    (daemon.scratch / "folder").rename(daemon.spool / "folder")
    os.mkfifo(daemon.spool / "fifo")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(daemon.spool / "socket"))
    daemon.drop("wide.sh", "echo hello\n".encode("utf-16"))
    daemon.drop("report.csv", "a,b\n")
    daemon.drop("page", "\n<?php system('id');")
    daemon.drop("typo.sh", "# spoold: timeuot=1\n:")
    with open(daemon.spool / "huge.sh", "wb") as file:
        file.truncate((64 << 20) + 1)
    daemon.wait(status=1)

    advice = {
        "link.sh": "symbolic link. Copy the file",
        "folder": "spoold submit",
        "fifo": "FIFO",
        "socket": "regular file",
        "wide.sh": "Save it as UTF-8",
        "report.csv": "Start it with a #! line",
        "page": "Start it with a #! line",
        "typo.sh": 'Did you mean "timeout"?',
        "huge.sh": "larger than 64 MiB",
    }
    tasks = {task["name"]: task for task in daemon.tasks("--state", "rejected")}
    kept = {name: task["reason"].partition("It is kept at ")[2] for name, task in tasks.items()}
    assert tasks.keys() == advice.keys()
    for name, task in tasks.items():
        assert advice[name] in task["reason"]
        assert os.path.lexists(kept[name])
    assert os.listdir(kept["folder"]) == ["inner"]


def test_a_drop_gets_a_clean_start_whatever_the_daemon_inherited(daemon):
    daemon.env |= {"SECRET": "x", "NOTIFY_SOCKET": str(daemon.scratch / "none")}

    def spoil():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGQUIT, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

    with open(os.devnull) as stray:
        options = {"umask": 0o077, "preexec_fn": spoil, "pass_fds": [stray.fileno()]}
        daemon.start(SETTLED, stdin=subprocess.PIPE, **options)
    daemon.drop("env", '#!/usr/bin/env -S sh -c \'tr "\\\\0" "\\\\n" < /proc/$$/environ\'')
    daemon.drop("facts.sh", "umask; pwd; readlink /proc/$$/fd/0; ls /proc/self/fd | xargs")
    daemon.drop("signals", "#!/usr/bin/env -S grep -h ^Sig[BI] /proc/self/status\n")
    daemon.wait()

    env = dict(line.split("=", 1) for line in daemon.log("env").splitlines())
    ours = {"TASK_ID", "TASK_NAME", "QUEUE", "ATTEMPT", "SLOT", "ROOT", "TOKEN"}
    names = {name for name in env if not name.startswith(("LC_", "LANG"))}
    assert names == {"HOME", "USER", "LOGNAME", "SHELL", "PATH", *(f"SPOOLD_{n}" for n in ours)}
    assert (env["SPOOLD_TASK_NAME"], env["SPOOLD_QUEUE"]) == ("env", "default")
    home = env["HOME"] if os.path.isdir(env["HOME"]) else "/"  # a system account may have none
    assert daemon.log("facts.sh").splitlines() == ["0022", home, "/dev/null", "0 1 2 3"]
    masks = [int(line.split()[1], 16) for line in daemon.log("signals").splitlines()]
    assert [mask & ~(3 << 31) for mask in masks] == [0, 0]  # 32 and 33 are the C library's own


def test_files_that_wait_for_the_daemon_are_taken_in_order_of_arrival(daemon):
    daemon.spool.mkdir()
    names = ["z", "10", "a", "2"]
    last = 0
    for name in names:
        path = daemon.drop(name, daemon.mark(name))
        until(lambda: os.utime(path) or path.stat().st_ctime_ns > last)  # noqa: B023
        last = path.stat().st_ctime_ns
    daemon.start("slots = 1").wait()
    assert daemon.trace() == names


def test_files_that_arrived_together_are_taken_in_natural_order(daemon):
    daemon.spool.mkdir()
    first = daemon.drop("job1", daemon.mark("$SPOOLD_TASK_NAME"))
    for number in range(2, 13):  # links share their time of arrival
        os.link(first, daemon.spool / f"job{number}")
    daemon.start("slots = 1").wait()
    assert daemon.trace() == [f"job{number}" for number in range(1, 13)]


@pytest.mark.slow
def test_a_drop_that_raises_no_event_runs(daemon):
    daemon.start(SETTLED)
    outside = daemon.scratch / "job.sh"
    outside.touch()
    os.link(outside, daemon.spool / "job.sh")
    until(lambda: daemon.json("status")["queues"][0]["left_alone"])
    outside.write_text(daemon.mark("ran"))  # the event goes to the other directory
    daemon.until_marked("ran")


@pytest.mark.parametrize("blow", ["rm -r spool", "mv spool old && mkdir spool"])
def test_a_spool_that_is_removed_or_replaced_is_watched_again(daemon, blow):
    daemon.start(SETTLED)
    subprocess.run(blow, shell=True, check=True, cwd=daemon.root)
    until(daemon.spool.exists)
    daemon.drop("job.sh", daemon.mark("ran"))
    daemon.wait("job.sh")
    assert daemon.trace() == ["ran"]


@pytest.mark.slow
def test_a_spool_that_is_opened_to_others_is_no_longer_served(daemon):
    daemon.start(SETTLED)
    daemon.spool.chmod(0o777)
    daemon.drop("job.sh", daemon.mark("ran"))
    until(lambda: "other users can write it" in str(daemon.json("status")["troubles"]))
    assert daemon.trace() == []
    assert "is not safe" in daemon.wait(status=1).stderr
    daemon.spool.chmod(0o700)
    daemon.until_marked("ran")


def test_each_queue_has_its_own_directory_slots_and_shell(daemon):
    daemon.start(SETTLED + 'slots = 1\n[queues.strict]\nshell = "bash -e"')
    daemon.drop("blocker.sh", daemon.gate())
    daemon.drop("job.sh", "false; true", queue="strict")
    daemon.wait("--queue", "strict", "--since", "1h", status=1)
    assert daemon.states() == {"blocker.sh": "running", "job.sh": "failed"}


def test_a_header_below_the_first_command_is_pointed_out(daemon):
    daemon.start()
    daemon.drop("週次\u3000報告.sh", "set -e\n# spoold: timeout=1\n")
    daemon.wait()
    remark = 'the "# spoold:" on line 2 sets nothing'
    assert remark in daemon.show(1)["note"]
    assert f"(週次\u3000報告.sh) in queue default accepted; {remark}" in daemon.journal()


@pytest.mark.parametrize("command", [["run"], ["submit", "--wait"]], ids=lambda words: words[0])
def test_scripts_that_are_turned_off_in_a_directory_are_named_and_left_out(daemon, command):
    daemon.start()
    names = ["on.sh", "off.sh", "a.sh.disabled", "a.sh.bak", "2-later/on", "3-last/off"]
    for name in names:
        (path := daemon.scratch / "jobs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{daemon.mark(name)}\n")
        path.chmod(0o644 if "off" in name else 0o755)
    told = daemon.run(*command, "jobs").stderr
    assert daemon.trace() == ["on.sh", "2-later/on"]
    assert all(f"jobs/{name} is left out" in told for name in names if "on" not in name)

    for name in names:
        (daemon.scratch / "jobs" / name).chmod(0o644)
    daemon.run(*command, "jobs")
    assert sorted(daemon.trace()[2:]) == ["2-later/on", "3-last/off", "off.sh", "on.sh"]
