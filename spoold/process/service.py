"""Running an attempt as a transient service, so that systemd confines it.

Any user can read a unit's command and variables. So its command is only a shell, and all the rest
is in a file of variables that only root can read, and that is gone once the service has started.
"""

import os
import re
import signal
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from shlex import join, quote

from spoold.model.launch import Launch
from spoold.model.variables import TOKEN_VARIABLE
from spoold.process.spawn import CannotStart, spawn, systemd_run
from spoold.system import kernel
from spoold.system.unit import Unit

_VIEW = "/run/spoold-task"  # where a task finds its file if its sandbox hides the real path
_PIECE = 8000  # characters of the command in one variable, which the kernel limits to 128 KiB
_MOUNTS = re.compile(r"Protect|Private|Root|Mount|Extension|Temporary|\w+(Paths|Directories)=")
_HIDDEN = 'spoold: the script asks for its own path, which is gone or hidden by "systemd"'
# systemd also counts Unicode's noncharacters as no UTF-8. Each plane ends in two of them.
_PLANE_ENDS = "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
_NOT_UTF_8 = re.compile(f"[\udc80-\udcff\ufdd0-\ufdef{_PLANE_ENDS}]")
# After any other ending, systemd would kill the background jobs at once. 200 to 245 are left out:
# by these it tells that it could not set the service up.
_ENDINGS = [*map(str, [*range(1, 200), *range(246, 256)]), *(s.name for s in signal.Signals)]
_CONTROL = (
    "Type=exec",
    "RemainAfterExit=yes",  # or a result would be gone before it is read
    f"SuccessExitStatus={' '.join(_ENDINGS)}",
    "KillSignal=SIGKILL",  # the runner gives the grace; a stop clears up after a runner that died
)


def unit_of(token: str) -> str:
    """Name an attempt's service. Half of the token stays secret, since it lets a caller nest."""
    return f"spoold-task-{token[: len(token) // 2]}.service"


def clearing(token: str) -> list[str]:
    """Return a command that kills and removes what is left of an attempt whose runner died."""
    unit = unit_of(token)
    script = 'rm -f "$1"; systemctl stop "$2"; systemctl reset-failed "$2"'
    return ["/bin/sh", "-c", script, "sh", _variables_file(unit), unit]


def start(launch: Launch, argv: list[str], streams: tuple[int, int, int]) -> None:
    """Start `argv` in the attempt's service, or raise what `spawn` does."""
    unit = unit_of(launch.token)
    with ExitStack() as stack:
        env = {k: v for k, v in launch.env.items() if k.isascii() and k.isidentifier()}
        script = _script(launch._replace(env=env), argv)
        starts = range(0, len(script), _PIECE)
        pieces = {f"SPOOLD_START_{n}": script[n : n + _PIECE] for n in starts}
        private = partial(os.open, mode=0o600)
        with open(_variables_file(unit), "x", encoding="utf-8", opener=private) as variables:
            stack.callback(os.unlink, variables.name)
            variables.writelines(_assignments(env | pieces))
        properties = [
            *_like_any_task(launch),
            f"EnvironmentFile={variables.name}",  # first, so that those of the list outrank it
            *launch.systemd,
            *_CONTROL,
            *_view(launch, stack),
            f"StandardInput=file:{_path(streams[0])}",
            f"StandardOutput=file:{_path(streams[1])}",
            f"StandardError=file:{_path(streams[2])}",
        ]
        text = "".join(f"${name}" for name in pieces)  # systemd expands only whole words and ${}
        shell = ["/bin/sh", "-uc", f'set -- "{text}"; unset {" ".join(pieces)}; eval "$1"']
        _run(launch, [*systemd_run(launch, properties), f"--unit={unit}", "--", *shell])


def _run(launch: Launch, command: list[str]) -> None:
    """Run systemd-run, which returns once the service has started. Its token marks it as ours."""
    env = {"PATH": os.environ.get("PATH", os.defpath), TOKEN_VARIABLE: launch.token}
    with open(os.devnull, "rb") as null, open(kernel.memfd_create("errors"), "rb") as errors:
        plain = Launch(command, None, ["/"], env, 0o022, None, 0)
        pid = spawn(plain, command, (null.fileno(), errors.fileno(), errors.fileno()), False)
        if not os.waitpid(pid, 0)[1]:
            return
        problem = " ".join(os.pread(errors.fileno(), 4096, 0).decode(errors="replace").split())
    unit = Unit(unit_of(launch.token))
    unit.remove()
    for setting in launch.systemd:  # the value of a misspelt property may be a secret
        problem = problem.replace(" ".join(setting.split()), setting.partition("=")[0])
    raise CannotStart(f"systemd: {problem or f'its set-up failed. See: journalctl -u {unit.name}'}")


def _like_any_task(launch: Launch) -> Iterator[str]:
    """Yield the properties for what `spawn` gives a process."""
    yield from ("OOMPolicy=continue", "IgnoreSIGPIPE=no", f"UMask={launch.umask:04o}")
    if launch.credentials:
        uid, gid, groups = launch.credentials
        yield from (f"User={uid}", f"Group={gid}", *(f"SupplementaryGroups={n}" for n in groups))
    if nice := launch.process_options.get("nice"):
        yield f"Nice={nice}"
    for name, pair in (launch.limits or {}).items():
        yield f"Limit{name}={':'.join('infinity' if n < 0 else str(n) for n in pair)}"


def _view(launch: Launch, stack: ExitStack) -> list[str]:
    """Return a bind mount of the task's file, if the list changes what the service sees.

    There is one even without a file. systemd then fails if it can mount nothing, as in some
    containers, where it would else go on without the sandbox.
    """
    if not any(map(_MOUNTS.match, launch.systemd)):
        return []
    if not launch.needed_file:
        return [f"BindReadOnlyPaths=/dev/null:{_VIEW}/null"]
    fd = os.open(os.path.dirname(launch.needed_file), os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    stack.callback(os.close, fd)
    return [f"BindReadOnlyPaths={_path(fd)}:{_VIEW}"]  # any user could read a name


def _script(launch: Launch, argv: list[str]) -> str:
    """Return what the shell in the service runs. It can spell bytes that are no UTF-8."""
    lines = [f"export {quote(f'{k}={v}')}" for k, v in launch.env.items() if _NOT_UTF_8.search(v)]
    if not any(setting.startswith("WorkingDirectory=") for setting in launch.systemd):
        entries = " 2>/dev/null || ".join(f"cd -P {quote(each)}" for each in launch.directories)
        lines.append(f"{entries} || exit; unset OLDPWD")
    if launch.need and launch.original:  # its neighbours may be hidden too, or be other files
        refuse = f"echo {quote(_HIDDEN)} >&2; exit 126"
        lines.append(f"[ -r {quote(launch.original)} ] || {{ {refuse}; }}")
    lines.append(f"set -- {quote(argv[-1])}")
    if file := launch.needed_file:
        lines.append(f'[ -r "$1" ] || set -- {quote(f"{_VIEW}/{os.path.basename(file)}")}')
    lines.append(f'exec {join(argv[:-1])} "$1"')
    return _NOT_UTF_8.sub(_as_printf, "\n".join(lines))


def _as_printf(character: re.Match[str]) -> str:
    """Spell the bytes of a character that stands within single quotes."""
    octal = "".join(f"\\{byte:o}" for byte in character[0].encode(errors="surrogateescape"))
    return f"""'"$(printf '{octal}')"'"""


def _assignments(env: dict[str, str]) -> Iterator[str]:
    """Yield the lines of an EnvironmentFile. systemd would log one that it rejects."""
    for name, value in env.items():
        if not _NOT_UTF_8.search(value):
            escaped = re.sub(r'["\\$`]', r"\\\g<0>", value)
            yield f'{name}="{escaped}"\n'


def _variables_file(unit: str) -> str:
    return f"/run/{unit}.env"


def _path(fd: int) -> str:
    return f"/proc/{os.getpid()}/fd/{fd}"
