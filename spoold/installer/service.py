"""Installing and uninstalling. Each step yields a line that says what it did."""

import os
import subprocess
from collections.abc import Iterator

from spoold.config import accounts, trust
from spoold.config.paths import SYSTEM, Paths
from spoold.errors import NotAllowed, Refusal
from spoold.installer import files, unit

_NAME = "spoold.service"
_PACKAGED_UNITS = (f"/lib/systemd/system/{_NAME}", f"/usr/lib/systemd/system/{_NAME}")


class Service:
    """The system's service, or the user's own."""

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
            paths.spool: 0o700,
            paths.queues: 0o755,
            paths.state: paths.modes[paths.state],
        }

    def install(self, start: bool) -> Iterator[str]:
        if self._is_system and any(map(os.path.exists, _PACKAGED_UNITS)):
            raise Refusal("a package has installed the service. Run: systemctl enable --now spoold")
        yield files.put(self._unit, unit.for_system() if self._is_system else unit.for_user())
        yield files.put(self._paths.config, files.shipped("spoold.toml"))
        for path, mode in self._directories.items():
            if not os.path.lexists(path):
                trust.make_directory(path, mode)
                yield f"made {path}"
        if self._is_system and accounts.submitters_group() is None:
            self._run("groupadd", "--system", "spoold")
            yield "made the group spoold"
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
        if not os.path.lexists(self._unit):
            yield f"did nothing: there is no {self._unit}"
            return
        if self._has_manager:
            self._run(*self._systemctl, "disable", "--now", _NAME)
            yield f"stopped and disabled {_NAME}"
        for path in filter(os.path.lexists, (self._unit, self._paths.config)):
            yield files.remove(path)
        if self._has_manager:
            self._run(*self._systemctl, "daemon-reload")
        for path in filter(os.path.lexists, self._directories):
            try:
                os.rmdir(path)
                yield f"removed {path}"
            except OSError:
                yield f"kept {path}: it may hold tasks or their history"
        if self._is_system and accounts.submitters_group() is not None:
            yield "kept the group spoold: files may belong to it"

    def _run(self, *command: str) -> None:
        env = {**os.environ, **self._paths.environment}
        env["PATH"] = f"{env.get('PATH', os.defpath)}:/usr/sbin:/sbin"
        done = subprocess.run(command, env=env, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise Refusal(f"`{' '.join(command)}` failed: {' '.join(done.stderr.split())}")
