"""Real tools that write scripts and uploads, several at once, and a record of each write."""

import itertools
import shlex
import tarfile
from dataclasses import dataclass

from tests.rigs.waiting import PATIENCE, until

# $FROM is the text, in a file with the name that it is to have, and $TO is where it goes.
WAYS = {
    "cp": "cp $FROM $TO",
    "install": "install $FROM $TO",
    "mv": "mv $FROM $TO",
    "mv within": "cp $FROM ${TO%/*}/.$WORD && mv ${TO%/*}/.$WORD $TO",
    "rsync": "rsync --ignore-times $FROM $TO",
    "tar": "tar --extract --file $FROM.tar --directory ${TO%/*}",
    ">": 'echo "$(<$FROM)" >$TO',
    ">>": "cat $FROM >>$TO",
    "read, then >": 'read -r <$TO; echo "$(<$FROM)" >$TO',
}
RENAMING = ("mv", "mv within", "rsync")
UNLINKING = ("install", "tar")


@dataclass
class Write:
    word: str  # no other write has it
    way: str
    name: str
    is_upload: bool
    status: int | None = None
    seconds: float = 0


def text_of(word, padding, trace):
    """Return a script that adds `<WORD WORD>` to its run's one line in the trace.

    So half a script, a mix of two, and one that was appended to another each show for what they
    are. Uploads have the same text, and their handler runs it.
    """
    return (
        f"#!/bin/sh\ntrap 'echo $ran >>{trace}' EXIT; ran=\"$ran <{word}\"\n"
        f'#{"x" * padding}\nran="$ran {word}>"\n'
    )


class Volley:
    """One to eight writers, which start together. Most of their writes share a few names."""

    def __init__(self, host, label):
        self.writes = []
        self._host, self._label = host, label
        self._directory = host.daemon.scratch / label
        self._directory.mkdir()
        self._log = self._directory / "log"
        self._log.touch()
        chance = host.chance
        writers = chance.randint(1, 8)
        # A lone tool shows faults that a crowd of others would cover up.
        self._ways = chance.sample(list(WAYS), chance.choice([1, 2, 3, len(WAYS)]))
        self._numbers = itertools.count()
        each = chance.randint(30, 60) // writers
        scripts = ["\n".join(self._plan() for _ in range(each)) for _ in range(writers)]
        self._writers = [host.daemon.popen(["bash", "-c", script]) for script in scripts]
        self._midway = chance.randrange(len(self.writes) * 2 // 3)

    def until_midway(self):
        until(lambda: self._log.read_text().count("\n") >= self._midway)

    def finish(self):
        for writer in self._writers:
            writer.wait(PATIENCE)
        by_word = {write.word: write for write in self.writes}
        for word, status, began, ended in map(str.split, self._log.read_text().splitlines()):
            by_word[word].status = int(status)
            by_word[word].seconds = (int(ended) - int(began)) / 1e6

    def _plan(self):
        """Choose a write, prepare its text, and return the shell code that makes it."""
        chance = self._host.chance
        word, way = f"{self._label}w{next(self._numbers)}", chance.choice(self._ways)
        is_upload = chance.random() < 0.25
        # An upload that is written again in place is one file, so it gets a name of its own.
        may_share = not is_upload or way in RENAMING + UNLINKING
        stem = self._label + chance.choice("aaab") if may_share and chance.random() < 0.8 else word
        write = Write(word, way, f"{stem}.{'csv' if is_upload else 'sh'}", is_upload)
        self.writes.append(write)

        source = self._directory / word / write.name
        source.parent.mkdir()
        source.write_text(text_of(word, chance.choice([0, 0, 100, 9000]), self._host.trace))
        if way == "tar":
            with tarfile.open(f"{source}.tar", "w") as archive:
                archive.add(source, write.name)
        spool = self._host.uploads if is_upload else self._host.scripts
        now = "${EPOCHREALTIME/[.,]/}"
        return (
            f"WORD={word} FROM={shlex.quote(str(source))} TO={spool / write.name} began={now}\n"
            f"{{ {WAYS[way]}; }} 2>/dev/null; echo $WORD $? $began {now} >>{self._log}\n"
            + chance.choice(["", "", "", "sleep 0.02"])
        )
