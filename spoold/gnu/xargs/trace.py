"""A command as `xargs -t` shows it: fit to paste into bash, and harmless to a terminal."""

import os
import re
from itertools import groupby

_NEEDS_QUOTES = r"""[ !"$&'()*;<=>?[\\^`|]|^[#~]|^[{}]?$"""
_FITS_DOUBLE_QUOTES = r"""[#~]?[^!"#$&()*;<=>?[\\^`{|}~]*"""
_ESCAPES = dict(zip(b"\a\b\f\n\r\t\v", "abfnrtv", strict=True))


def traced(command: list[bytes]) -> bytes:
    return os.fsencode(" ".join(_quoted(os.fsdecode(word)) for word in command) + "\n")


def _quoted(word: str) -> str:
    if word.isprintable():
        if not re.search(_NEEDS_QUOTES, word):
            return word
        if "'" in word and re.fullmatch(_FITS_DOUBLE_QUOTES, word):
            return f'"{word}"'
    quoted, is_escaping = "'", False
    for is_printable, characters in groupby(word, str.isprintable):
        run = "".join(characters)
        if is_printable:
            if is_escaping and run[0] != "'":
                quoted += "''"  # the end of $'...', and the start of plain quotes
            quoted += run.replace("'", r"'\''")
        else:
            escapes = (_ESCAPES.get(byte) or f"{byte:03o}" for byte in os.fsencode(run))
            quoted += "'$'" + "".join(f"\\{escape}" for escape in escapes)
        is_escaping = not is_printable
    return quoted + "'"
