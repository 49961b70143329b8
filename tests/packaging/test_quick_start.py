"""The commands that a newcomer is given, typed into the box."""

import json
import re
import shutil

import pytest

from tests.packaging.project import PROJECT

pytestmark = [pytest.mark.root, pytest.mark.rig]

CHECKOUT = "/srv/checkout"


def commands_after_make_deb(text):
    """The `sh` blocks from `make deb` on, as one script. A page without it is taken whole."""
    script = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```$", text))
    return re.split(r"(?m)^make deb\b.*\n", script, maxsplit=1)[-1]


def quick_start(page):
    text = (PROJECT / page).read_text()
    if page == "README.md":
        [text] = re.findall(r"(?ms)^## Quick start\n(.*?)(?=^## |\Z)", text)
    return commands_after_make_deb(text)


@pytest.mark.parametrize("page", ["README.md", "docs/quick-start.md"])
def test_the_quick_start_works_as_it_is_written(box, deb, page):
    script = quick_start(page)
    shutil.copytree(deb.parents[1], box.path(CHECKOUT), symlinks=True)
    box.path("/usr/local/bin/sudo").write_text('#!/bin/sh\nexec "$@"\n')
    box.path("/etc/apt/apt.conf.d/yes").write_text("APT::Get::Assume-Yes true;\n")
    box.run(f"chmod 755 /usr/local/bin/sudo {CHECKOUT}")
    if "apt install ./" not in script:
        box.run(f"apt install {CHECKOUT}/dist/{deb.name}")

    said = box.run(f"cd {CHECKOUT}\n{script}")

    assert "Traceback" not in said
    assert "succeeded" in [task["state"] for task in json.loads(box.run("spoold list --json"))]
