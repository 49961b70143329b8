"""What a line of a crontab means to spoold: its shell, its name and its settings."""

import hashlib
import os
import re
from collections.abc import Mapping

from spoold.errors import Refusal
from spoold.model import names, script

_COMMENT = re.compile(rf"(?<![^\s;&]){script.HEADER_MARK}(?=(.*)\Z)", re.IGNORECASE)
# A line up to its comment, or up to a quote that is not closed.
_CODE = re.compile(r"""(?s)(?:\\.?|'[^']*'|"(?:\\.|[^"\\])*"|(?<=[^\s;&])#|[^'"#\\])*+""")
# One word of the shell. A word with a command substitution does not match: its end is unknown.
WORD = r"""(?:[^\s'"\\;&|<>(){}`]|\$\{\w+\}|\\.|'[^']*'|"[^"\\(`{]*")+"""
INTERPRETER = r"(?:ba|da)?sh|perl|ruby|node|(?:php|python)[\d.]*"
# A launcher, which runs the program that follows it. Only its known flags match, since the word
# after another might be that flag's value, and a secret.
LAUNCHER = rf"""(?:[\w./-]*/)? (?:
    (?:nice|ionice|timeout|nohup|setsid|time|chronic|env|exec)
      (?:\s+(?:-[cn]|-?[cn]?[\d.]+[smhd]?))*
    | flock (?:\s+(?:-[nsxw]+|\d+))* \s+(?=/){WORD}
    | {INTERPRETER}
    ) \s+ (?![-\d\s])"""
_PREAMBLE = re.compile(
    rf"(?x) \s* (?: (?: \w+=(?:{WORD})?\s | cd\s+{WORD}\s*(?:&&|;) | {LAUNCHER} ) \s* )*"
)
_PROGRAM = re.compile(r"""["']?(?:[\w.+~${}/-]*/)?(\w[\w.+-]{0,99})["']?(?![^\s;&|<>])""")


def is_spoold_cron(shell: str) -> bool:
    return os.path.basename(shell) == "spoold-cron"


def real_shell(variables: Mapping[str, str]) -> str:
    return variables.get("SPOOLD_SHELL") or "/bin/sh"


def program_of(line: str) -> str:
    """Return the name of a line's first word after assignments, `cd` and launchers, or "sh"."""
    preamble = _PREAMBLE.match(line)
    found = _PROGRAM.match(line, preamble.end() if preamble else 0)
    return found[1] if found else "sh"


def default_name(line: str, stdin: bytes, variables: Mapping[str, str]) -> str:
    """Return a name that no other line has. It holds no argument, since one may be a secret.

    Only the variables that the line names count, since PAM may give each run others.
    """
    used = [variables.get(name) for name in re.findall(r"\$\{?(\w+)", line)]
    identity = ascii([os.geteuid(), line, stdin, used]).encode()
    return names.of_cron_line(program_of(line), hashlib.sha256(identity).hexdigest())


def settings(line: str) -> list[tuple[str, str]]:
    """Return what a `# spoold:` comment at the end of a line sets. Within quotes it is none."""
    code = _CODE.match(line := line.rstrip())
    assert code
    if not (comment := _COMMENT.search(line, code.end())):
        return []
    if line[code.end()] != "#":
        raise Refusal('its "# spoold:" may lie within quotes. Put the command in a script.')
    pairs = script.header_pairs(comment[1].strip())
    return [(name, "true" if value is True else str(value)) for name, value in pairs]
