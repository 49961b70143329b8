"""The flags that GNU parallel's config files and $PARALLEL add to every command line."""

import os
from collections.abc import Iterator

from spoold.errors import WrongUsage
from spoold.gnu import flags
from spoold.gnu.flags import GivenFlag, Table, Unsupported


def parse(table: Table, argv: list[str]) -> tuple[list[GivenFlag], list[bytes]]:
    """Return the flags and words of the config files, then of $PARALLEL, then of `argv`."""
    given, words = flags.parse("parallel", table, argv)
    if any(name in ("--plain", "--help") for name, _ in given):
        return given, words
    all_flags: list[GivenFlag] = []
    all_words: list[bytes] = []
    for origin, text in _texts([value or "" for name, value in given if name == "-J"]):
        try:
            its_flags, its_words = flags.parse("parallel", table, _split(text))
            if its_words and its_words[0].startswith(b"#"):  # it would hide the whole command
                raise WrongUsage("a comment needs a line of its own.")
        except Unsupported as error:
            raise Unsupported("parallel", f"{error.feature} (in {origin})") from None
        except WrongUsage as error:
            raise WrongUsage(f"{origin}: {error}") from None
        all_flags += its_flags
        all_words += its_words
    return all_flags + given, all_words + words


def _texts(profiles: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each origin of flags with its text. Named profiles replace the config files."""
    home = os.environ.get("HOME", "")
    bases = [os.environ.get("XDG_CONFIG_HOME"), *os.environ.get("XDG_CONFIG_DIRS", "").split(":")]
    directories = [os.environ.get("PARALLEL_HOME")]
    directories += [f"{base}/parallel" for base in bases if base]
    directories.append(f"{home}/.parallel")
    usual = ["/etc/parallel/config", "config", os.path.abspath(f"{home}/.parallelrc")]

    def readable(name: str) -> list[str]:
        is_path = name.startswith(("/", "./"))
        paths = [name] if is_path else [f"{each}/{name}" for each in directories if each]
        return [path for path in paths if os.access(path, os.R_OK)]

    for name in profiles or usual:
        paths = readable(name)
        if profiles and not paths:
            raise WrongUsage(f'there is no profile "{name}" to read in {home}/.parallel.')
        for path in paths:
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                yield path, "".join(line for line in file if not line.lstrip().startswith("#"))
    if text := os.environ.get("PARALLEL"):
        yield "$PARALLEL", text


def _split(text: str) -> list[str]:
    import shlex

    if "\0" in text:
        raise WrongUsage("it holds a NUL, as UTF-16 does. Save it as UTF-8.")
    try:
        return shlex.split(text)
    except ValueError as error:
        raise WrongUsage(f"{str(error).lower()}.") from None
