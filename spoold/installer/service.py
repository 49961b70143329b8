"""Installing and uninstalling. Each step yields a line that says what it did."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress

from spoold.config import accounts, trust
from spoold.config.paths import SYSTEM, Paths
from spoold.errors import NotAllowed, Refusal
from spoold.installer import files, unit

_NAME = "spoold.service"
_DRAIN_UNIT = "/etc/systemd/system/spoold-drain.service"
_CRON_SHELL = "/usr/bin/spoold-cron"  # as in the package, so that one crontab serves every host
_STAND_INS = "/usr/local/lib/spoold/bin"
_LINKS = (_CRON_SHELL, *(f"{_STAND_INS}/{name}" for name in ("xargs", "parallel", "sem")))
_PACKAGED_UNITS = (f"/lib/systemd/system/{_NAME}", f"/usr/lib/systemd/system/{_NAME}")


class Installer:
    """Sets up the system's service, or the user's own, for `spoold install` and `uninstall`.

    It holds only the names that differ between the two. Each step looks at what is on disk, so
    either command can be run again after a failure.
    """

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._is_system = paths == SYSTEM
        if self._is_system:
            if os.geteuid():
                raise NotAllowed("only root may change the system's service. Use sudo, or --user.")
            self._unit = f"/etc/systemd/system/{_NAME}"
            self._systemctl = ["systemctl"]
            runtime = "/run"
        else:
            self._unit = f"{paths.environment['XDG_CONFIG_HOME']}/systemd/user/{_NAME}"
            self._systemctl = ["systemctl", "--user"]
            runtime = paths.environment["XDG_RUNTIME_DIR"]
        self._has_manager = os.path.exists(f"{runtime}/systemd/private")
        self._directories = {
            paths.drop_ins: 0o755,
            paths.spool: 0o700,
            paths.queues: 0o755,
            paths.state: paths.modes[paths.state],
        }

    def install(self, start: bool) -> Iterator[str]:
        """Write or update the service's files, and restart it if `start` is set."""
        if self._is_system and any(map(os.path.exists, _PACKAGED_UNITS)):
            raise Refusal("a package has installed the service. Run: systemctl enable --now spoold")
        yield files.put(self._unit, unit.for_system() if self._is_system else unit.for_user())
        yield files.put(self._paths.config, files.shipped("spoold.toml"))
        for path, mode in self._directories.items():
            if not os.path.lexists(path):
                trust.make_directory(path, mode)
                yield f"made {path}"
        if self._is_system:
            yield from self._install_for_system()
        if self._has_manager:
            self._run(*self._systemctl, "daemon-reload")
        if self._has_manager and start:
            self._run(*self._systemctl, "enable", _NAME)
            self._run(*self._systemctl, "restart", _NAME)  # running tasks go on
            yield f"enabled and started {_NAME}: copy a script to {self._paths.spool}"
        else:
            why = "" if self._has_manager else ", since systemd is not running here"
            yield f"started nothing{why}. To start: {' '.join(self._systemctl)} enable --now spoold"
        if not self._is_system:
            yield "To keep it running while you are logged out: loginctl enable-linger"

    def uninstall(self) -> Iterator[str]:
        """Stop the service, and remove all of its files that hold nothing of the user's."""
        if not os.path.lexists(self._unit):
            yield f"did nothing: there is no {self._unit}"
            return
        if self._has_manager:
            self._run(*self._systemctl, "disable", "--now", _NAME)
            yield f"stopped and disabled {_NAME}"
        for path in filter(os.path.lexists, (self._unit, self._paths.config)):
            yield files.remove(path)
        if self._is_system:
            yield from self._uninstall_for_system()
        if self._has_manager:
            self._run(*self._systemctl, "daemon-reload")
        for path in filter(os.path.lexists, self._directories):
            try:
                os.rmdir(path)
                yield f"removed {path}"
            except OSError:
                yield f"kept {path}: it is not empty"

    def _install_for_system(self) -> Iterator[str]:
        yield files.put(_DRAIN_UNIT, files.shipped("drain.service"))
        if command := unit.executable():
            yield from (files.link(path, command) for path in _LINKS)
        else:
            yield f"did not make {', '.join(_LINKS)}: there is no spoold command to link them to"
        if accounts.submitters_group() is None:
            self._run("groupadd", "--system", "spoold")
            yield "made the group spoold"

    def _uninstall_for_system(self) -> Iterator[str]:
        if os.path.lexists(_DRAIN_UNIT):
            yield files.remove(_DRAIN_UNIT)
        yield from map(files.unlink, filter(os.path.lexists, _LINKS))
        yield f"A crontab that has SHELL={_CRON_SHELL} runs nothing until that line is taken out."
        with suppress(OSError):
            os.rmdir(_STAND_INS)
            os.rmdir(os.path.dirname(_STAND_INS))
        if accounts.submitters_group() is not None:
            yield "kept the group spoold: files may belong to it"

    def _run(self, *command: str) -> None:
        env = {**os.environ, **self._paths.environment}
        env["PATH"] = f"{env.get('PATH', os.defpath)}:/usr/sbin:/sbin"
        done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise Refusal(f"`{' '.join(command)}` failed: {' '.join(done.stderr.split())}")
