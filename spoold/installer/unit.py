"""The shipped units, made to start the spoold that is running now."""

import os
import re
import sys

import spoold
from spoold.config import trust
from spoold.errors import BadConfig, Refusal
from spoold.installer import files

_PACKAGED_COMMAND = "/usr/bin/spoold"


def for_system() -> str:
    """Return the system's unit, or refuse if anyone but root could change the code that it runs."""
    for path in (_command()[0], sys.executable, os.path.dirname(spoold.__file__)):
        try:
            trust.require_own(path)
        except BadConfig as fault:
            raise Refusal(
                "the service runs as root, so only root may be able to change its code. "
                f"Install spoold as root, say in /opt/spoold, or use --user. {fault}"
            ) from None
    return _with_our_command(files.shipped("system.service"))


def for_user() -> str:
    """Return the unit of a user's own daemon."""
    # The user's manager does not read the shell's profile, and must still choose the same paths.
    chosen = [name for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME") if os.environ.get(name)]
    settings = "".join(f"Environment={_word(f'{name}={os.environ[name]}')}\n" for name in chosen)
    unit = _with_our_command(files.shipped("user.service"))
    return unit.replace("[Service]\n", f"[Service]\n{settings}")


def _with_our_command(unit: str) -> str:
    return unit.replace(_PACKAGED_COMMAND, " ".join(map(_word, _command())))


def executable() -> str | None:
    """Return the path of the `spoold` command, which a run as `python -m spoold` may not have."""
    path = os.path.join(os.path.dirname(_command()[0]), "spoold")
    return path if os.path.isfile(path) else None


def _command() -> list[str]:
    if os.path.basename(sys.argv[0]) == "spoold":
        return [os.path.abspath(sys.argv[0])]
    return [sys.executable, "-P", "-m", "spoold"]


def _word(text: str) -> str:
    if not text.isprintable() or re.search(r"""["'\\]""", text):
        raise Refusal(f"a unit cannot name {text}. Use a path without quotes or backslashes.")
    return (f'"{text}"' if " " in text else text).replace("%", "%%")
