"""A copy of spoold that any user can run, on this host or in the systemd box.

The checkout and its interpreter may lie in a home directory that nobody else can enter.
"""

import importlib.util
import shutil
import subprocess
from pathlib import Path

PYTHON = "/usr/bin/python3"
_PACKAGES = (
    "spoold click cronsim filelock markdown_it mdurl prometheus_client pygments rich sdnotify"
    " tomli tomlkit watchdog"
)
_LINKS = ("xargs", "parallel", "sem")


def build(directory):
    """Fill a directory, and return the command. `spoold-cron` lies beside it."""
    library = directory / "lib"
    for name in _PACKAGES.split():
        source = Path(importlib.util.find_spec(name).origin).parent
        shutil.copytree(
            source, library / name, ignore=shutil.ignore_patterns("__pycache__", "*.so")
        )
    command = directory / "bin" / "spoold"
    command.parent.mkdir()
    command.write_text(
        f"#!{PYTHON} -I\nimport sys\nsys.path.insert(0, {str(library)!r})\n"
        "from spoold.cli import main\nmain()\n"
    )
    command.chmod(0o755)
    command.with_name("spoold-cron").symlink_to("spoold")
    used = [library / name for name in ("spoold", "click", "filelock", "tomli", "watchdog")]
    subprocess.run([PYTHON, "-m", "compileall", "-q", *used], check=True)
    subprocess.run(["chmod", "-R", "a+rX,go-w", directory], check=True)
    return command


def copy(command, root):
    """Lay out a bundle under `root` as the Debian package is laid out."""
    library = command.parents[1] / "lib"
    subprocess.run(["cp", "-a", library, root / "usr/lib/spoold"], check=True)
    installed = root / "usr/bin/spoold"
    installed.write_text(command.read_text().replace(str(library), "/usr/lib/spoold"))
    installed.chmod(0o755)
    installed.with_name("spoold-cron").symlink_to("spoold")
    (public := root / "usr/lib/python3/dist-packages").mkdir(parents=True, exist_ok=True)
    (public / "spoold").symlink_to("../../spoold/spoold")
    (root / "usr/lib/spoold/bin").mkdir()
    for name in _LINKS:
        (root / "usr/lib/spoold/bin" / name).symlink_to("/usr/bin/spoold")
