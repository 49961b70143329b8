"""The page "Replacing a cron script" does what it says."""

import gzip
import re
from itertools import accumulate

import pytest

from tests.fanout.terminal import ROOT
from tests.rigs.waiting import until

PAGE = (ROOT / "docs/how-to/replace-a-cron-script.md").read_text()
SCRIPTS = dict(
    zip(
        ["spoold_slot", "pids", "spoold_go", "FIFO", "xargs"],
        re.findall(r"(?ms)^```bash\n(.*?)^```", PAGE),
        strict=True,
    )
)
*SETTINGS, CRON_LINE = re.search(r"(?s)```crontab\n(.*?)```", PAGE)[1].splitlines()
NAMES = ["a.log", "b c.log", "it's $(id).log", *(f"{number}.log" for number in range(5))]


def install(terminal, title):
    for name in NAMES:
        terminal.write(f"logs/{name}", name)
    terminal.write("compress-logs.sh", SCRIPTS[title]).chmod(0o755)


def compressed(terminal):
    files = (terminal / "logs").glob("*.gz")
    return sorted(gzip.decompress(file.read_bytes()).decode() for file in files)


@pytest.mark.parametrize("title", SCRIPTS)
def test_a_script_compresses_every_log(terminal, title):
    install(terminal, title)
    assert terminal.output("./compress-logs.sh") == ""
    assert compressed(terminal) == sorted(NAMES)


@pytest.mark.parametrize("title", ["pids", "spoold_go", "xargs"])
def test_a_script_does_the_rest_and_fails_when_one_command_does(terminal, title):
    install(terminal, title)
    (terminal / "logs/0-bad.log").mkdir()
    assert terminal.run("./compress-logs.sh").returncode != 0
    assert compressed(terminal) == sorted(NAMES)


def test_the_crontabs_variable_puts_each_job_in_the_daemons_history(terminal, serve):
    daemon = serve(slots=2)
    terminal.environment.update(line.split("=") for line in SETTINGS if line.startswith("SPOOLD_"))
    install(terminal, "spoold_slot")
    terminal.output(["sh", "-c", CRON_LINE.split(maxsplit=5)[5]])
    assert compressed(terminal) == sorted(NAMES)
    ended = "--state=succeeded", "--state=released"  # a job this brief may be gone unseen
    until(lambda: len(daemon.tasks(*ended)) == len(NAMES))
    assert [task["name"] for task in daemon.tasks()] == ["compress-logs.sh"] * len(NAMES)


UNEDITED = {
    "xargs": "seq -f x%g 4 | xargs -n1 -P4 ./job",
    "parallel": "parallel -j4 ./job ::: p1 p2 p3 p4",
    "sem": "for n in 1 2 3 4; do sem -j4 ./job s$n; done; sem --wait",
}


@pytest.mark.rig
def test_real_cron_runs_unedited_scripts_under_one_cap(make_box, bundle):
    box = make_box().install(bundle)
    box.run("spoold slots 2; useradd -m -G spoold ann")
    # The first two to start wait for each other, which shows that both slots are used.
    meet = "until [ $(grep -c + log) -ge 2 ]; do sleep 0.01; done"
    job = f"echo + >>log; {meet}; sleep 0.1; echo - >>log"
    for name, code in {**UNEDITED, "job": job}.items():
        script = box.path(f"/home/ann/{name}" + ".sh" * (name != "job"))
        script.write_text(f"#!/bin/sh\n{code}\n")
        script.chmod(0o755)
    lines = [f"@reboot ./{name}.sh >>output 2>&1; echo $? >>statuses" for name in UNEDITED]
    table = "\n".join([*SETTINGS, *lines, ""])
    box.run("crontab -u ann -; rm -f /run/crond.reboot; systemctl restart cron", input=table)
    box.until("[ $(cat ~ann/statuses | wc -l) = 3 ]")
    assert box.run("cat ~ann/output ~ann/statuses") == "0\n0\n0\n"
    steps = [1 if sign == "+" else -1 for sign in box.run("cat ~ann/log").split()]
    assert (len(steps), max(accumulate(steps))) == (24, 2)
    box.until("[ $(spoold list --owner ann | grep -c succeeded) = 12 ]")
