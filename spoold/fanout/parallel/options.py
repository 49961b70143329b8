"""parallel's flags."""

import math
import os
import re
from collections.abc import Callable

from spoold.config.environment import usable_cpus
from spoold.errors import Refusal, WrongUsage
from spoold.fanout.flags import NOTHING, VALUE, Flag, Table, number
from spoold.fanout.parallel.halt import Halt
from spoold.fanout.pool import UNLIMITED

FLAGS: Table = {
    "-0 --null": NOTHING,
    "-a --arg-file --argfile": VALUE,
    "-d --delimiter": VALUE,
    "-I": VALUE,
    "-j --jobs -P --max-procs --maxprocs": VALUE,
    "-k --keep-order --keeporder": NOTHING,
    "-n --max-args --maxargs": VALUE,
    "-N --max-replace-args --maxreplaceargs": VALUE,
    "-q --quote": NOTHING,
    "-r --no-run-if-empty --norunifempty": NOTHING,
    "-u --ungroup": NOTHING,
    "--bar": NOTHING,
    "--colsep --col-sep -C": VALUE,
    "--delay": VALUE,
    "--dry-run --dryrun --dr": NOTHING,
    "--eta": NOTHING,
    "--group": NOTHING,
    "--halt --halt-on-error --haltonerror": VALUE,
    "--joblog --jl": VALUE,
    "--line-buffer --line-buffered --linebuffer --linebuffered --lb": NOTHING,
    "--retries": VALUE,
    "--tag": NOTHING,
    "--timeout": VALUE,
    "--trim": VALUE,
    "--will-cite --willcite --no-notice --nonotice --nn --gnu": NOTHING,
}

_TRIMS: dict[str | None, Callable[[bytes], bytes]] = {
    "n": bytes,
    "l": bytes.lstrip,
    "r": bytes.rstrip,
    "lr": bytes.strip,
    "rl": bytes.strip,
}
_ESCAPES = {b"t": b"\t", b"n": b"\n", b"r": b"\r"}
# Perl has these, and Python would misread them.
_CLASSES = {b"[:space:]": rb"\s", b"[:blank:]": rb" \t", b"[:digit:]": rb"\d"}


class Options:
    def __init__(self, flags: list[Flag]) -> None:
        given = {name: value or "" for name, value in flags}
        self.files = [os.fsencode(value or "") for name, value in flags if name == "-a"]
        self.delimiter = b"\0" if "-0" in given else b"\n"
        if "-d" in given:
            self.delimiter = _delimiter(given["-d"])
        self.skips_empty = "-r" in given
        self.column_separator = _pattern(given["--colsep"]) if "--colsep" in given else None
        self.trim = _trim(given.get("--trim", "lr" if self.column_separator else "n"))

        self.placeholder = os.fsencode(given.get("-I", "{}"))
        if not self.placeholder:
            raise WrongUsage("-I needs a string to replace, such as {}.")
        self.quotes_words = "-q" in given
        self.repeats_context = "-N" in given
        size_flag = "-N" if self.repeats_context else "-n"
        self.rows_a_job = number(size_flag, given.get(size_flag, "1"), 0)

        self.jobs = _jobs(given["-j"]) if "-j" in given else None
        self.tries = number("--retries", given.get("--retries", "1"), 0) or UNLIMITED
        self.timeout = _duration("--timeout", given.get("--timeout"))
        self.delay = _duration("--delay", given.get("--delay"))
        self.halt = Halt(given.get("--halt", "never"))
        self.is_dry_run = "--dry-run" in given

        self.is_grouped = "-u" not in given or "--group" in given
        self.passes_lines = "--line-buffer" in given
        self.keeps_order = "-k" in given and self.is_grouped
        self.tags = "--tag" in given
        self.joblog = given.get("--joblog")
        self.shows_progress = "--bar" in given or "--eta" in given
        self.shows_bar = "--bar" in given


def _jobs(text: str) -> int:
    if match := re.fullmatch(r"([-+]?)(\d{1,9})", text):
        if match[1]:
            return max(usable_cpus() + int(text), 1)
        return int(text) or UNLIMITED
    if re.fullmatch(r"\d{1,9}(\.\d+)?%", text):
        return max(math.ceil(usable_cpus() * float(text[:-1]) / 100), 1)
    raise WrongUsage(f'-j takes N, +N, -N, N% or 0, not "{text}".')


def _delimiter(text: str) -> bytes:
    def unescape(escape: re.Match[bytes]) -> bytes:
        return _ESCAPES.get(escape[1]) or bytes([int(escape[1], 8)])

    if not text:
        raise WrongUsage(r"-d needs a delimiter, such as , or \n.")
    return re.sub(rb"\\([tnr]|[0-3][0-7]{2}|[0-7])", unescape, os.fsencode(text))


def _pattern(text: str) -> re.Pattern[bytes]:
    pattern = os.fsencode(text)
    for name, members in _CLASSES.items():
        pattern = pattern.replace(name, members)
    try:
        if re.search(rb"\[:\w+:\]", pattern):
            raise re.error("spell the class out, as in [a-z]")
        if re.fullmatch(pattern, b""):
            raise re.error("it matches where there is no separator")
        return re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise WrongUsage(f'--colsep cannot use the regular expression "{text}": {error}.') from None


def _trim(text: str) -> Callable[[bytes], bytes]:
    if text not in _TRIMS:
        raise WrongUsage(f'--trim takes n, l, r, lr or rl, not "{text}".')
    return _TRIMS[text]


def _duration(flag: str, text: str | None) -> float:
    if text is None:
        return 0
    from spoold.model import values

    try:
        return values.duration(text)
    except Refusal as error:
        raise WrongUsage(f"{flag}: {error}.") from None
