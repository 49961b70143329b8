import re
from pathlib import Path

import pytest

from spoold.config import paths, reader
from spoold.errors import BadConfig
from tests.rigs import manual

SHIPPED = Path(__file__).parents[2] / "etc/spoold.toml"


@pytest.fixture
def load(tmp_path):
    def load(content):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / "spoold.toml").write_bytes(content)
        return reader.load(paths.find(root=str(tmp_path)))

    return load


def test_a_queue_inherits_all_but_its_place_and_its_people(load, tmp_path):
    config = load("""
        slots = 3
        user = "nobody"
        spool = "/srv/in/"
        timeout = "1h"
        env = {A = "1"}
        [queues.backup]
        kill-after = 1
        env = ["B=2"]
    """)
    default, backup = config.queues.values()
    assert (default.spool, backup.spool) == ("/srv/in", f"{tmp_path}/spool.d/backup")
    assert (backup.slots, backup.user) == (3, None)
    assert backup.options == {"timeout": 3600, "kill_after": 1, "env": {"A": "1", "B": "2"}}


CLEAN = '# sauvegarde à 3 h\nslots = 2\n[queues."备份"]\nkeep = "1h 30m"\n'


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        CLEAN.replace("\n", " \t\n"),
        CLEAN.replace("= 2", '= "2"'),
    ],
)
def test_a_config_as_people_save_it_means_the_same(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("[queues.b]\nslot = 1", 'unknown key "slot" in [queues.b]. Did you mean "slots"?'),
        ("[queue.b]", 'Did you mean "queues"?'),
        ("[queues.b.slurm]\npartiton = 'x'", 'in [queues.b.slurm]. Did you mean "partition"?'),
        ("slots = 0", '"slots": "0" is not a whole number from 1'),
        ("slots = true", "not a whole number"),
        ("timeout = 10m", 'line 1, column 13). Text needs straight quotes, as in timeout = "..."'),
        ("keep = “30d”", "straight quotes"),
        ("slots =\u00a03", "invisible character, U+00A0"),
        ("```toml\nslots = 3\n```", "line 1, column 1). A line is key = value"),
        ("slots = 3\nslots = 4", "set twice"),
        ("[queues.b]\nstop_timeout = 1", "belongs at the top"),
        ("[[queues]]", "Begin it with [queues.NAME]"),
        ('[queues."../x"]', "cannot name a queue"),
        ("kill_after = 1\nkill-after = 2", "given twice"),
        ('match = "*.csv"', 'needs a "handler"'),
        ("umask = 0o77", "needs the quotes"),
        ('rate = "10 a minute"', 'a rate such as "10/m"'),
        ('window = "22-6"', 'a window such as "22:00-06:00"'),
        ("mail_to = '-oQ/tmp'", "a bare address"),
        ("mail_to = ['root', '|cat']", '"|cat" is not a user'),
        ("[jobs.j]\nschedule = '@daily'", 'job "j" has "schedule", which needs a "command"'),
        ("[jobs.j]\ntimeout = 1", 'job "j" has "timeout", which needs a "command"'),
        ("[jobs.j]\nschedule = '0 2 * * * root x'", "five fields"),
        ("[jobs.j]\nschedule = '2 30 * * *'", "its hour is wrong. Use 0-23"),
        ("[jobs.j]\nschedule = '0 0 30 2 *'", "a day that its months have"),
        ("[jobs.j]\nschedule = ['@reboot', '@boot']", '"@boot" is not a schedule: choose from'),
        ("[jobs.j]\ntimezone = 'Europe'", 'such as "Europe/Berlin"'),
        ("[jobs.j]\nqueue = 'defualt'", 'there is no queue "defualt". Did you mean "default"?'),
        ("[jobs.j]\ngroup = 'x'", "is a key of a queue"),
        ("[jobs.j]\ncommand = 'night.tasks'", "absolute path"),
        ("[jobs.backup.sh]\nexpect = 1", 'needs quotes: [jobs."backup.sh"]'),
        ("[jobs]\ncommand = 'x'", "Begin its table with [jobs.NAME]"),
        ('[jobs.j]\ncommand = "date +\\%F"', "single quotes"),
        ('backend = "slrum"', '"local" or "slurm"'),
        ('spool = "in"', "absolute path"),
        ('spool = "/srv"\n[queues.b]\nspool = "/srv/b"', "holds /srv/b"),
        ('spool = "/"', "a directory of its own"),
        ('spool = "/srv"\n[queues.b]\nspool = "/srv/"', "the same"),
        ("slots = 2".encode("utf-16"), "Save it as UTF-8"),
        ("slots = " + "9" * 5000, "too long"),
        ("a = " + "[" * 5000, "nests too deeply"),
        ("#" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_mistake_names_the_file_the_key_and_the_remedy(load, tmp_path, content, words):
    with pytest.raises(BadConfig) as mistake:
        load(content)
    assert str(mistake.value).startswith(f"{tmp_path}/spoold.toml: ")
    assert words in str(mistake.value)


def test_the_shipped_config_changes_nothing_and_all_its_examples_are_valid(load):
    text = SHIPPED.read_text()
    assert load(text) == load("")
    uncommented = load(re.sub(r"(?m)^#(?=[\w\[])", "", text))
    assert (uncommented.queues["backup"].slots, uncommented.queues["default"].slots) == (2, 10)


@pytest.fixture
def drop_in(tmp_path):
    (directory := tmp_path / "spoold.toml.d").mkdir()

    def write(name, content):
        (directory / name).write_text(content)
        return directory / name

    return write


def test_drop_ins_add_to_the_config_in_name_order(load, drop_in):
    drop_in(
        "20-b.toml",
        "slots = 5\n[jobs.j]\nexpect = '2h'\nenv = {B = 2}\n[queues.q.slurm]\naccount = 'b'",
    )
    drop_in(
        "10-a.toml", "slots = 4\n[jobs.j]\ncommand = 'x'\nqueue = 'q'\nexpect = 1\nenv = {A = 1}"
    )
    for name in ("30-c.toml.dpkg-old", ".#30-c.toml"):
        drop_in(name, "nonsense")
    config = load("slots = 3\n[queues.q]\nkeep = 7\nslurm.partition = 'p'")
    queue, job = config.queues["q"], config.jobs["j"]
    assert (queue.slots, queue.keep, queue.slurm.partition, queue.slurm.account) == (5, 7, "p", "b")
    assert (job.command, job.expect, job.options) == ("x", 7200, {"env": {"A": "1", "B": "2"}})


@pytest.mark.parametrize("content", ["slot = 1", "[jobs.j]\nqueue = 'none'", "slots = "])
def test_a_mistake_in_a_drop_in_names_that_file(load, drop_in, content):
    path = drop_in("a.toml", content)
    with pytest.raises(BadConfig, match=f"^{path}: "):
        load("slots = 3")


def test_a_drop_in_or_its_directory_that_others_can_write_is_refused(load, drop_in):
    path = drop_in("a.toml", "")
    for each in (path, path.parent):
        each.chmod(0o777)
        with pytest.raises(BadConfig, match="can be written by other users"):
            load("")
        each.chmod(0o755)


@pytest.mark.parametrize(
    "page", ["reference/jobs.md", "how-to/failure-alerts.md", "how-to/take-over-a-crontab.md"]
)
def test_the_manuals_examples_are_valid(load, page):
    assert {load(block) != load("") for block in manual.blocks(f"docs/{page}", "toml")} == {True}
