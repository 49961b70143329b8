"""The help text, and the pages that are made from it."""

import re
import subprocess
import sys

import pytest

from spoold.cli import group
from tests.packaging.project import PROJECT, run
from tests.rigs import needs

COMMANDS = [name for names in group.SECTIONS.values() for name in names]


def test_the_committed_pages_are_those_that_the_source_gives(tmp_path):
    run(sys.executable, PROJECT / "packaging/manual", tmp_path)

    made = {p.relative_to(tmp_path): p.read_text() for p in tmp_path.rglob("*") if p.is_file()}
    assert len(made) == 5
    stale = [str(name) for name, text in made.items() if (PROJECT / name).read_text() != text]
    assert not stale, "Run: make docs"


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_each_help_has_an_example_and_the_manual_has_all_its_flags(command):
    text = run(sys.executable, "-m", "spoold", *command.split(), "--help")

    [example] = re.findall(r"(?s)Examples?:\n(.*?)(?:\n\n|\Z)", text)
    assert f"spoold {command}" in example
    sections = (PROJECT / "docs/reference/commands.md").read_text().split("\n### spoold ")
    [own] = [each for each in sections if each.startswith(f"{command}\n")] if command else [""]
    assert all(flag in sections[0] + own for flag in re.findall(r"(?m)^  (?:-\w, )?(--\S+)", text))


@pytest.mark.rig
@pytest.mark.parametrize("page", ["spoold.1", "spoold.toml.5"])
def test_a_manual_page_is_set_without_a_warning(page):
    needs.tools("man")
    command = ["man", "--warnings=w", "--local-file", PROJECT / "packaging/man" / page]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stderr == ""
    assert "SEE ALSO" in done.stdout and "`" not in done.stdout


@pytest.mark.parametrize("page", ["README.md", "docs/install.md"])
def test_a_page_names_the_packages_that_make_deb_asks_for(page):
    [line] = re.findall(r"Run: (sudo apt [^']*)", (PROJECT / "packaging/build-deb").read_text())
    assert f"{line}\nmake deb\n" in (PROJECT / page).read_text()
