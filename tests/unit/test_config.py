import re
from pathlib import Path

import pytest

from spoold.config import file, paths
from spoold.errors import BadConfig

SHIPPED = Path(__file__).parents[2] / "etc/spoold.toml"


@pytest.fixture
def load(tmp_path):
    def load(content):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / "spoold.toml").write_bytes(content)
        return file.load(paths.find(root=str(tmp_path)))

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
    uncommented = load(re.sub(r"(?m)^#(?=[\w\[])", "", text).replace('"backup"', '"nobody"'))
    assert (uncommented.queues["backup"].slots, uncommented.queues["default"].slots) == (2, 10)
