"""The flags of parallel, and what they ask for."""

import os
import re
from collections.abc import Callable

from spoold.errors import WrongUsage
from spoold.fanout.pool import UNLIMITED
from spoold.gnu.flags import ATTACHED_VALUE, NOTHING, VALUE, GivenFlag, Table, Unsupported, number
from spoold.gnu.parallel import values
from spoold.gnu.parallel.halt import Halt

# Any of these makes the command `sem`.
SEMAPHORE_FLAGS: Table = {
    "--semaphore --bg": NOTHING,
    "--fg": NOTHING,
    "--wait": NOTHING,
    "--id --semaphorename --semaphore-name": VALUE,
    "--st --semaphoretimeout --semaphore-timeout": VALUE,
}
FLAGS: Table = {
    "-0 --null": NOTHING,
    "-a --arg-file --argfile": VALUE,
    "-d --delimiter": VALUE,
    "-E": VALUE,
    "-e --eof": ATTACHED_VALUE,
    "-I": VALUE,
    "-i --replace": ATTACHED_VALUE,
    "-j --jobs -P --max-procs --maxprocs": VALUE,
    "-J --profile": VALUE,
    "-k --keep-order --keeporder": NOTHING,
    "-L": VALUE,
    "-l --max-lines --maxlines": ATTACHED_VALUE,
    "-m": NOTHING,
    "-n --max-args --maxargs": VALUE,
    "-N --max-replace-args --maxreplaceargs": VALUE,
    "-q --quote": NOTHING,
    "-r --no-run-if-empty --norunifempty": NOTHING,
    "-s --max-chars --maxchars": VALUE,
    "-t --verbose": NOTHING,
    "-u --ungroup": NOTHING,
    "-v": NOTHING,
    "-X": NOTHING,
    "--arg-file-sep --argfilesep": VALUE,
    "--arg-sep --argsep": VALUE,
    "--bar": NOTHING,
    "--block --block-size --blocksize": VALUE,
    "--colsep --col-sep -C": VALUE,
    "--delay": VALUE,
    "--dry-run --dryrun --dr": NOTHING,
    "--env": VALUE,
    "--eta": NOTHING,
    "--group": NOTHING,
    "--halt --halt-on-error --haltonerror": VALUE,
    "--header": VALUE,
    "--joblog --jl": VALUE,
    "--line-buffer --line-buffered --linebuffer --linebuffered --lb": NOTHING,
    "--link --xapply": NOTHING,
    "--load": VALUE,
    "--memfree": VALUE,
    "--nice": VALUE,
    "--no-keep-order --nokeeporder --nok --no-k": NOTHING,
    "--pipe --spreadstdin": NOTHING,
    "--plain": NOTHING,
    "--process-slot-var --processslotvar": VALUE,
    "--progress": NOTHING,
    "--recend": VALUE,
    "--recstart": VALUE,
    "--remove-rec-sep --removerecsep --rrs": NOTHING,
    "--results --result --res": VALUE,
    "--resume": NOTHING,
    "--resume-failed --resumefailed": NOTHING,
    "--retries": VALUE,
    "--shuf": NOTHING,
    "--silent": NOTHING,
    "--skip-first-line --skipfirstline": NOTHING,
    "--tag": NOTHING,
    "--tagstring --tag-string": VALUE,
    "--timeout": VALUE,
    "--tmpdir --tempdir": VALUE,
    "--trim": VALUE,
    "--will-cite --willcite --no-notice --nonotice --nn --gnu": NOTHING,
    "--workdir --work-dir --wd": VALUE,
    "--xargs": NOTHING,
}

# GNU parallel fills a command to just under this many bytes.
_FULL_COMMAND = 63_664
_OLD_SPELLINGS = {"-e": "-E", "-i": "-I", "-l": "-L"}
_TRIMS: dict[str, Callable[[bytes], bytes]] = {
    "n": bytes,
    "l": bytes.lstrip,
    "r": bytes.rstrip,
    "lr": bytes.strip,
    "rl": bytes.strip,
}

Given = dict[str, str]


class ParallelOptions:
    """Checks the flags. Of a flag that is given twice, the last counts."""

    def __init__(self, flags: list[GivenFlag]) -> None:
        given: Given = {}
        for name, value in flags:
            if value is None and name in _OLD_SPELLINGS:  # GNU may or may not take the next word
                raise Unsupported("parallel", f"{name} with no value attached")
            if name == "-v" and name in given:
                raise Unsupported("parallel", "-vv")
            given[_OLD_SPELLINGS.get(name, name)] = value or ""
        self.files = [os.fsencode(value or "") for name, value in flags if name == "-a"]
        self._read_input(given)
        self._read_grouping(given)
        self._read_running(given)
        self._read_output(given)
        self._check_together(given)

    def _read_input(self, given: Given) -> None:
        self.word_separator = os.fsencode(given.get("--arg-sep", ":::"))
        self.file_separator = os.fsencode(given.get("--arg-file-sep", "::::"))
        self.delimiter = values.unescaped(given.get("-d", "\0" if "-0" in given else "\n"))
        if not self.delimiter:
            raise Unsupported("parallel", "an empty delimiter for -d")
        self.end_marker = os.fsencode(given.get("-E", "")) or None
        self.skips_empty = "-r" in given
        self.skips_first_line = "--skip-first-line" in given
        self.links_all = "--link" in given
        self.shuffles = "--shuf" in given
        self.header = given.get("--header")
        columns = given.get("--colsep", None if self.header is None else "\t")
        self.column_separator = None if columns is None else values.pattern("--colsep", columns)
        trim = given.get("--trim", "lr" if "--colsep" in given else "n")
        if trim not in _TRIMS:
            raise WrongUsage(f'--trim takes n, l, r, lr or rl, not "{trim}".')
        self.trim = _TRIMS[trim]

        self.pipes = "--pipe" in given
        self.block_size = values.amount("--block", given.get("--block", "1048576")) or 1 << 20
        self.record_start = given.get("--recstart", "")
        self.record_end = given.get("--recend", "" if "--recstart" in given else "\n")
        self.removes_separators = "--remove-rec-sep" in given

    def _read_grouping(self, given: Given) -> None:
        self.placeholder = os.fsencode(given.get("-I", "{}"))
        if not self.placeholder:
            raise WrongUsage("-I needs a string to replace, such as {}.")
        self.quotes_words = "-q" in given
        flag = "-N" if "-N" in given else "-n"
        self.max_arguments = values.amount(flag, given[flag]) if flag in given else None
        self.max_lines = values.amount("-L", given.get("-L", "0"))
        if "-L" in given and not self.max_lines:
            raise Unsupported("parallel", "-L 0")
        self.spreads = "-m" in given or "-X" in given
        joins = "-m" in given or "--xargs" in given
        self.repeats_context = "-X" in given or "-N" in given or ("-L" in given and not joins)
        self.rows_per_job = self.max_lines or (UNLIMITED if joins or self.spreads else 1)
        if self.max_arguments is not None:
            self.rows_per_job = self.max_arguments
        self.full_command = min(
            values.amount("-s", given.get("-s", "0")) or UNLIMITED, _FULL_COMMAND
        )

    def _read_running(self, given: Given) -> None:
        self.jobs = values.jobs(given["-j"]) if "-j" in given else None
        self.tries = number("--retries", given.get("--retries", "1"), 0) or UNLIMITED
        self.timeout = _duration(given, "--timeout")
        self.delay = _duration(given, "--delay")
        self.max_load = 0.0
        if "--load" in given:
            self.max_load = max(values.cpus("--load", given["--load"]), 0.01)
        self.min_memory = values.amount("--memfree", given.get("--memfree", "0"))
        nice = given.get("--nice", "0")
        size = min(number("--nice", nice.removeprefix("-"), 0), 20)
        self.nice = -size if nice.startswith("-") else size
        self.workdir = os.fsencode(given.get("--workdir", ""))
        self.tmpdir = given.get("--tmpdir")
        self.slot_variable = given.get("--process-slot-var") or "PARALLEL_JOBSLOT0"
        if "=" in self.slot_variable:
            raise WrongUsage("--process-slot-var takes the name of a variable, without =.")
        self.halt = Halt(given.get("--halt", "never"))
        self.is_dry_run = "--dry-run" in given
        self.resumes = "--resume" in given or "--resume-failed" in given
        self.reruns_failures = "--resume-failed" in given

    def _read_output(self, given: Given) -> None:
        self.is_grouped = "-u" not in given or "--group" in given or self.is_dry_run
        self.passes_lines = "--line-buffer" in given
        self.keeps_order = "-k" in given and "--no-keep-order" not in given and self.is_grouped
        self.tag = self.placeholder if "--tag" in given else None
        if given.get("--tagstring"):
            self.tag = values.unescaped(given["--tagstring"])
        self.traces = "-t" in given
        self.prints_command = self.is_dry_run or ("-v" in given and "--silent" not in given)
        self.joblog = given.get("--joblog")
        self.results = os.fsencode(given.get("--results", ""))
        self.shows_bar = "--bar" in given
        self.shows_total = self.shows_bar or "--eta" in given
        self.shows_progress = self.shows_total or "--progress" in given

    def _check_together(self, given: Given) -> None:
        if self.workdir == b"...":
            raise Unsupported("parallel", "--workdir ...")
        if self.results.lower().endswith((b".csv", b".tsv", b".json")):
            raise Unsupported("parallel", "--results into a CSV, TSV or JSON file")
        if self.pipes and (others := given.keys() & {"-r", "--skip-first-line"}):
            raise Unsupported("parallel", f"--pipe with {min(others)}")
        if self.pipes and (self.shows_total or self.shuffles or self.halt.is_share):
            raise WrongUsage(
                "--pipe streams its input, and --bar, --eta, --shuf and --halt with a percentage "
                "need all of it first. Leave one out."
            )
        if self.resumes and not (self.joblog or self.results):
            raise WrongUsage("--resume and --resume-failed need --joblog or --results.")
        if self.resumes and self.joblog and self.shuffles:
            raise WrongUsage(
                "--shuf numbers the jobs anew in each run, so a joblog cannot say which are "
                "left to resume. Shuffle the input once, with shuf."
            )

    def check_command(self, command: list[bytes]) -> None:
        """Refuse a command that asks for what only GNU parallel has."""
        text = b" ".join([*command, self.tag or b"", self.workdir, self.results])
        if b"=}" in text and re.search(rb"(?s)\{(-?\d+)?=.*=\}", text):
            raise Unsupported("parallel", "{= perl expressions =}")
        if b"PARALLEL_TMP" in text:
            raise Unsupported("parallel", "$PARALLEL_TMP")
        if os.environ.get("PARALLEL_ENV"):
            raise Unsupported("parallel", "$PARALLEL_ENV, which env_parallel sets")
        if self.pipes and not command:
            raise WrongUsage("--pipe needs a command to feed, such as wc.")


def _duration(given: Given, flag: str) -> float:
    return values.duration(flag, given[flag]) if flag in given else 0
