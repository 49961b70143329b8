"""The values that parallel's flags take, read as GNU parallel reads them."""

import math
import os
import re

from spoold.config.environment import usable_cpus
from spoold.errors import Refusal, WrongUsage
from spoold.fanout.pool import UNLIMITED
from spoold.gnu.flags import Unsupported
from spoold.model import values

_DECIMAL = r"\d{1,18}(?:\.\d*)?|\.\d+"
_ESCAPES = {b"t": b"\t", b"n": b"\n", b"r": b"\r", b"0": b"\0"}
# Perl has these, and Python would misread them.
_CLASSES = {b"[:space:]": rb"\s", b"[:blank:]": rb" \t", b"[:digit:]": rb"\d"}


def cpus(flag: str, text: str) -> float:
    """Read N, or +N, -N or N% of the CPUs."""
    match = re.fullmatch(rf"([-+]?)({_DECIMAL})|({_DECIMAL})%", text)
    if not match and os.path.isfile(text):
        raise Unsupported("parallel", f"a file as the value of {flag}")
    if not match:
        raise WrongUsage(f'{flag} takes N, +N, -N or N%, not "{text}".')
    if match[3]:
        return usable_cpus() * float(match[3]) / 100
    return float(text) + (usable_cpus() if match[1] else 0)


def jobs(text: str) -> int:
    """Read the value of -j, where 0 means no limit."""
    if text.isdecimal():
        return amount("-j", text) or UNLIMITED
    return max(math.ceil(cpus("-j", text)), 1)


def amount(flag: str, text: str) -> int:
    """Read a count or a size. k is 1000, K and ki are 1024, and so on for m, g and t."""
    if text.isascii() and text.isdigit() and len(text) < 19:  # a float would round it
        return int(text)
    match = re.fullmatch(rf"({_DECIMAL})(?:([kmgt])(i?))?", text, re.IGNORECASE)
    if not match:  # GNU parallel takes any Perl arithmetic
        raise Unsupported("parallel", f'"{text}" as the value of {flag}')
    unit = match[2] or " "
    base = 1024 if unit.isupper() or match[3] else 1000
    return int(float(match[1]) * base ** " kmgt".index(unit.lower()))


def duration(flag: str, text: str) -> float:
    """Read a number of seconds, or a span such as 1h30m."""
    if text.endswith(("%", "auto")):
        raise Unsupported("parallel", f"{flag} {text}")
    try:
        return values.duration(text)
    except Refusal as error:
        raise WrongUsage(f"{flag}: {error}.") from None


def unescaped(text: str) -> bytes:
    r"""Read the value of -d or --tagstring, with its \t, \n, \r and octal escapes."""
    return re.sub(
        rb"\\([tnr]|[0-3][0-7]{2}|[0-7])",
        lambda escape: _ESCAPES.get(escape[1]) or bytes([int(escape[1], 8)]),
        os.fsencode(text),
    )


def separator(text: str) -> bytes:
    r"""Read the value of --recstart or --recend, with its \t, \n, \r, \0, \\ and \" escapes."""
    return re.sub(
        rb"""\\([tnr0\\'"])""", lambda escape: _ESCAPES.get(escape[1], escape[1]), os.fsencode(text)
    )


def pattern(flag: str, text: str, may_be_empty: bool = False) -> re.Pattern[bytes]:
    """Compile a Perl regular expression, if Python would read it in the same way."""
    expression = os.fsencode(text)
    for name, members in _CLASSES.items():
        expression = expression.replace(name, members)
    try:
        if re.search(rb"\[:\w+:\]", expression):
            raise re.error("spell the class out, as in [a-z]")
        if re.fullmatch(expression, b"") and not may_be_empty:
            raise re.error("it matches where there is no separator")
        return re.compile(expression)
    except (re.error, OverflowError, RecursionError) as error:
        raise Unsupported("parallel", f'the expression "{text}" for {flag} ({error})') from None
