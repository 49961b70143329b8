"""What is shipped, built once a run from a copy of the checkout."""

import shutil
import subprocess
import sys

import pytest
from filelock import FileLock

from tests.packaging.project import LOCKED, PROJECT, RELEASES, run
from tests.rigs import needs


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """`once(name, fill)` is a directory that the first worker to ask for it has filled."""
    shared = tmp_path_factory.getbasetemp()
    if worker_id != "master":
        shared = shared.parent

    def directory(name, fill):
        with FileLock(shared / f"{name}.lock"):
            if not (shared / name).exists():
                fill(draft := tmp_path_factory.mktemp(f"{name}-draft"))
                draft.rename(shared / name)
        return shared / name

    return directory


@pytest.fixture(scope="session")
def repository(once):
    """The work tree, with changes not yet committed, as the one commit of a new repository."""
    needs.tools("git")

    def fill(directory):
        listed = run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=PROJECT)
        for name in listed.split("\0"):
            if (PROJECT / name).is_file():
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(PROJECT / name, directory / name, follow_symlinks=False)
        git = ["git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        run(*git, "init")
        run(*git, "add", ".")
        run(*git, "commit", "--no-gpg-sign", "--message=All")

    return once("repository", fill)


@pytest.fixture(scope="session")
def deb(once, repository):
    needs.tools("dh", "dh_python3", "dpkg-buildpackage", "make")

    def fill(directory):
        run("git", "clone", repository, directory)
        run("make", "deb", cwd=directory)

    [package] = once("deb", fill).glob("dist/*")
    return package


@pytest.fixture(scope="session")
def released_deb(once):
    """`released_deb(version)` is the package of a release, built from the clone's history."""
    needs.tools("git", "dh", "dh_python3", "dpkg-buildpackage", "make")

    def build(version):
        commit = RELEASES[version]
        if subprocess.run(["git", "cat-file", "-e", commit], cwd=PROJECT).returncode:
            pytest.skip(f"needs the commit {commit}; run: git fetch --unshallow")

        def fill(directory):
            run("git", "archive", "--output", directory / "source.tar", commit, cwd=PROJECT)
            run("tar", "--extract", "--file=source.tar", cwd=directory)
            run("make", "deb", cwd=directory)

        [package] = once(f"released-{version}", fill).glob("dist/*")
        return package

    return build


@pytest.fixture(scope="session")
def unpacked(once, deb):
    return once("unpacked", lambda directory: run("dpkg-deb", "--raw-extract", deb, directory))


@pytest.fixture(scope="session")
def wheel(once, repository):
    """By way of the source archive, which must therefore be whole too."""
    build = [sys.executable, "-m", "build", "--no-isolation", repository, "--outdir"]
    [built] = once("wheel", lambda directory: run(*build, directory)).glob("*.whl")
    return built


@pytest.fixture(scope="session")
def wheels(once, wheel):
    """All that an install with no network needs, for Debian's Python."""
    pip = ["/usr/bin/python3", "-m", "pip"]
    if subprocess.run([*pip, "--version"], capture_output=True).returncode:
        pytest.skip("needs python3-pip; .ci/run installs it")
    return once("wheels", lambda directory: run(*pip, "wheel", *LOCKED, "-w", directory, wheel))


@pytest.fixture
def suite():
    return "bookworm"


@pytest.fixture
def packages():
    return ()


@pytest.fixture
def box(make_box, suite, packages):
    """A module chooses another Debian, or more packages, by its own `suite` or `packages`."""
    box = make_box(suite=suite, packages=packages)
    box.path("/etc/dpkg/dpkg.cfg.d/quick").write_text("force-unsafe-io\n")
    # For a user's own systemd: `as_ann COMMAND...`.
    box.path("/usr/local/bin/as_ann").write_text(
        '#!/bin/sh\nexec runuser -u ann -- env -C /home/ann XDG_RUNTIME_DIR=/run/user/1000 "$@"\n'
    )
    box.run("chmod 755 /usr/local/bin/as_ann; useradd --create-home --uid 1000 ann")
    return box
