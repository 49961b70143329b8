"""The copy of the config that was last in force, for a start at which the config has a mistake.

It holds the texts of the files, and lies in the state, where only the daemon's user can read it.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from spoold.config import links, reader, trust
from spoold.config.file import Config
from spoold.config.paths import Paths
from spoold.errors import BadConfig
from spoold.reporting import journal
from spoold.system import disk


def load_or_fall_back(paths: Paths, slots: int | None) -> tuple[Config, BadConfig | None]:
    """Return the config, or else the copy and the config's mistake. If neither will do, raise."""
    try:
        return links.follow(paths, reader.load(paths, slots)), None
    except BadConfig as mistake:
        if not os.path.exists(paths.last_config):
            raise
        try:
            trust.require_own(paths.last_config)
            return read(paths, slots), mistake
        except BadConfig as obstacle:
            raise BadConfig(f"{mistake} The last good config is of no use: {obstacle}") from None


def read(paths: Paths, slots: int | None = None) -> Config:
    """Return the copy as a config, or raise BadConfig."""
    if not (texts := _texts(paths)):
        raise BadConfig(f"{paths.last_config} cannot be read, or is damaged.")
    return links.follow(paths, reader.of_texts(paths, texts, slots))


def store(paths: Paths, config: Config) -> None:
    """Keep a config that has been put in force. If that fails, no older one must come back."""
    if _texts(paths) == config.texts:
        return
    draft = f"{paths.last_config}.new"
    try:
        Path(draft).write_text(json.dumps(config.texts), "ascii")  # the daemon's umask is 077
        disk.sync(draft)
        os.replace(draft, paths.last_config)
        disk.sync(paths.state)
    except OSError as error:
        journal.error(f"no copy of the config is kept: {paths.last_config}: {error.strerror}.")
        with suppress(OSError):
            os.unlink(paths.last_config)


def _texts(paths: Paths) -> dict[str, str] | None:
    with suppress(OSError, ValueError):
        texts = json.loads(Path(paths.last_config).read_bytes())
        if isinstance(texts, dict) and all(isinstance(text, str) for text in texts.values()):
            return texts
    return None
