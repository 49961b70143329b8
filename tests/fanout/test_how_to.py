"""The scripts on the page "Replacing a cron script" do what it says."""

import gzip
import re

import pytest

from tests.fanout.terminal import ROOT
from tests.rigs import needs

PAGE = (ROOT / "docs/how-to/replace-a-cron-script.md").read_text()
SCRIPTS = {
    f"{section.splitlines()[0]}, {when}": script
    for section in PAGE.split("\n## ")
    for when, script in re.findall(r"(?ms)^(Before|After)\b.*?^```bash\n(.*?)^```", section)
}
NAMES = ["a.log", "b c.log", "it's $(id).log", *(f"{number}.log" for number in range(5))]


def install(terminal, title):
    for name in NAMES:
        terminal.write(f"logs/{name}", name)
    terminal.write("compress-logs.sh", SCRIPTS[title]).chmod(0o755)


def compressed(terminal):
    files = (terminal / "logs").glob("*.gz")
    return sorted(gzip.decompress(file.read_bytes()).decode() for file in files)


def test_every_script_on_the_page_is_found():
    assert len(SCRIPTS) == PAGE.count("```bash") == 8


@pytest.mark.parametrize(
    "title",
    [pytest.param(t, marks=[pytest.mark.rig] * ("parallel, Before" in t)) for t in SCRIPTS],
)
def test_a_script_compresses_every_log(terminal, title):
    if "parallel, Before" in title:
        needs.tools("parallel")
    install(terminal, title)
    assert terminal.output("./compress-logs.sh") == ""
    assert compressed(terminal) == sorted(NAMES)


@pytest.mark.parametrize("title", [title for title in SCRIPTS if title.endswith("After")])
def test_a_converted_script_does_the_rest_and_fails_when_one_command_does(terminal, title):
    install(terminal, title)
    (terminal / "logs/0-bad.log").mkdir()
    assert terminal.run("./compress-logs.sh").returncode != 0
    assert compressed(terminal) == sorted(NAMES)


def test_the_crontabs_variable_puts_each_command_in_the_daemons_history(terminal, serve):
    daemon = serve(slots=2)
    crontab = re.search(r"(?s)```crontab\n(.*?)```", PAGE)[1].splitlines()
    terminal.environment.update(line.split("=") for line in crontab if line.startswith("SPOOLD_"))
    install(terminal, "`&` and `wait`, After")
    terminal.output(["sh", "-c", crontab[-1].split(maxsplit=5)[5]])
    assert compressed(terminal) == sorted(NAMES)
    history = [(task["name"], task["state"]) for task in daemon.tasks()]
    assert history == [("compress", "succeeded")] * len(NAMES)
