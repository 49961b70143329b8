"""The examples in the manual."""

import re
from pathlib import Path

PROJECT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", (PROJECT / page).read_text())
