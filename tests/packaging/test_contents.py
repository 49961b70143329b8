"""What the Debian package holds."""

import re

import pytest

from spoold import __version__
from tests.packaging.project import PROJECT, run
from tests.rigs import needs

pytestmark = pytest.mark.rig


def test_lintian_has_no_error_and_no_warning(deb):
    needs.tools("lintian")
    assert deb.name == f"spoold_{__version__}_all.deb"
    assert run("lintian", "--fail-on", "error,warning", deb) == ""


def test_the_libraries_are_the_locked_ones_in_pure_python_and_each_is_credited(unpacked):
    library, documents = unpacked / "usr/lib/spoold", unpacked / "usr/share/doc/spoold"
    bundled = set((documents / "bundled.txt").read_text().lower().replace("-", "_").split())
    locked = (PROJECT / "requirements.lock").read_text().lower().replace("-", "_").split()
    credited = re.findall(r"Files: debian/library/(\w+)/\*", (documents / "copyright").read_text())

    assert bundled <= set(locked)
    assert len(bundled) == len(credited)
    assert {path.name for path in library.iterdir()} == {"bin", "spoold", *credited}
    assert not [path for path in library.rglob("*") if path.suffix in (".so", ".pyc")]


@pytest.mark.parametrize(
    ("installed", "source"),
    [
        ("etc/spoold.toml", "etc/spoold.toml"),
        ("lib/systemd/system/spoold.service", "systemd/spoold.service"),
        ("lib/systemd/system/spoold-drain.service", "systemd/spoold-drain.service"),
        ("usr/lib/systemd/user/spoold.service", "systemd/user/spoold.service"),
        ("usr/lib/sysusers.d/spoold.conf", "systemd/spoold.sysusers"),
        ("usr/lib/tmpfiles.d/spoold.conf", "systemd/spoold.tmpfiles"),
    ],
)
def test_each_file_is_its_one_source(unpacked, installed, source):
    assert (unpacked / installed).read_text() == (PROJECT / source).read_text()


def test_the_config_is_a_conffile(unpacked):
    assert (unpacked / "DEBIAN/conffiles").read_text() == "/etc/spoold.toml\n"


def test_man_finds_each_page_that_the_unit_names(unpacked):
    """As `systemd-analyze verify` would, if the box had man."""
    needs.tools("man")
    pages = re.findall(r"man:(\S+)", (PROJECT / "systemd/spoold.service").read_text())
    assert pages == ["spoold(1)", "spoold.toml(5)"]
    for page in pages:
        assert run("man", "--manpath", unpacked / "usr/share/man", page).startswith(page.upper())
