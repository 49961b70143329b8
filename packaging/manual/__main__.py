"""Writes the manual pages and the reference pages, into the checkout or under a given directory."""

import sys
from pathlib import Path

import markdown
import pages
import roff

CHECKOUT = Path(__file__).parents[2]


def main(top: Path) -> None:
    commands, config, options = pages.commands(), pages.config(), pages.task_options()
    written = {
        "docs/reference/commands.md": markdown.page("Commands", commands),
        "docs/reference/config.md": markdown.page("Config", config),
        "docs/reference/task-options.md": markdown.page("Task options", options),
        "packaging/man/spoold.1": roff.page("spoold", 1, pages.spoold_1()),
        "packaging/man/spoold.toml.5": roff.page("spoold.toml", 5, pages.spoold_toml_5()),
    }
    for name, text in written.items():
        path = top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


main(Path(sys.argv[1]) if sys.argv[1:] else CHECKOUT)
