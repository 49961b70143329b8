"""The calls to the kernel and the C library that Python lacks, or has only in some builds."""

import ctypes
import errno
import os
import signal
from collections.abc import Collection, Mapping, Sequence
from functools import cache, lru_cache

# A child would inherit that these are ignored.
IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_IGNORED_BY_GLIBC = (32, 33)  # its private signals, in a child of posix_spawn

_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN = 424, 434  # the same on every architecture in use
_MFD_CLOEXEC = 1
_SETSIGDEF, _SETSIGMASK, _SETSID = 0x04, 0x08, 0x80
_Opaque = ctypes.c_ulong * 128  # room for any of the C library's structures below

Vector = ctypes.Array[ctypes.c_char_p]

libc = ctypes.CDLL(None, use_errno=True)


def set_name(name: bytes) -> None:
    """Set the name that `ps` and `top` show for this process."""
    libc.prctl(_PR_SET_NAME, name)


def hide_arguments(title: bytes) -> None:
    """Overwrite the command line that `ps -f` shows for this process. Python has its own copy."""
    with open("/proc/self/cmdline", "rb") as file:
        length = len(file.read()) - 1
    first = ctypes.c_void_p.in_dll(libc, "program_invocation_name")  # which is argv[0]
    ctypes.memmove(first, title.ljust(length, b"\0"), length)


def adopt_orphans() -> None:
    """Become the parent, in init's place, of each descendant whose own parent dies."""
    libc.prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def restore_signals() -> None:
    """Block no signal, and ignore none that Python chose to, before an exec."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in IGNORED_BY_PYTHON:
        signal.signal(number, signal.SIG_DFL)


def pidfd_open(pid: int) -> int:
    """Return a descriptor that names a process for good, and is readable once it has ended."""
    return checked(libc.syscall(_SYS_PIDFD_OPEN, pid, 0))


def pidfd_send_signal(pidfd: int, number: int) -> None:
    checked(libc.syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, number, None, 0))


def memfd_create(name: str) -> int:
    """Return a descriptor of a new, empty file that exists only in memory."""
    return checked(libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def signalfd(*numbers: int) -> int:
    """Block these signals, and return a descriptor that they can be read from without waiting."""
    signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
    return checked(libc.signalfd(-1, _signal_set(numbers), os.O_NONBLOCK | os.O_CLOEXEC))


def missing_features() -> list[str]:
    """Return what spoold needs to run tasks and this host lacks, each in a few words."""
    missing = []
    if not os.path.exists("/proc/self/stat"):
        missing.append("a mounted /proc")
    try:
        os.close(pidfd_open(os.getpid()))
    except OSError:
        missing.append("the system call pidfd_open, which came with Linux 5.3")
    if not hasattr(libc, "memfd_create"):
        missing.append("the function memfd_create, which came with glibc 2.27")
    return missing


def spawn(
    program: bytes,
    argv: Vector,
    env: Vector,
    descriptors: Mapping[int, int],
    new_session: bool = False,
) -> int:
    """Start a program with no signal blocked, and return its pid.

    `env` holds NAME=VALUE words, and `descriptors` says which of ours it gets under which number.
    A `program` without a slash is looked for on our own PATH. os.posix_spawn would do, but it
    cannot undo glibc's ignoring of two signals, and conda's build cannot make a session.
    """
    pid, actions = ctypes.c_int(), _actions(*descriptors.items())
    attributes = _attributes(new_session)
    error = libc.posix_spawnp(ctypes.byref(pid), program, actions.structure, attributes, argv, env)
    if error:
        raise OSError(error, os.strerror(error), program)
    return pid.value


def vector(words: Sequence[bytes], *, after: Vector | None = None) -> Vector:
    """Return words as `spawn` takes them. Those of `after` go first, and it must outlive this."""
    if b"\0" in b"".join(words):
        raise OSError(errno.EINVAL, "an argument or a variable holds a NUL")
    start = len(after) - 1 if after else 0
    made = (ctypes.c_char_p * (start + len(words) + 1))()
    if after:
        ctypes.memmove(made, after, ctypes.sizeof(after))
    made[start:-1] = [*words]
    return made


class _Actions:
    """Which of our descriptors a child gets under which numbers, as posix_spawn takes that."""

    def __init__(self, *descriptors: tuple[int, int]) -> None:
        self.structure = _Opaque()
        self._destroy = libc.posix_spawn_file_actions_destroy  # at exit, `libc` may be gone first
        libc.posix_spawn_file_actions_init(self.structure)
        for theirs, ours in descriptors:
            libc.posix_spawn_file_actions_adddup2(self.structure, ours, theirs)

    def __del__(self) -> None:
        self._destroy(self.structure)


_actions = lru_cache(64)(_Actions)  # the same few numbers come round again


@cache
def _attributes(new_session: bool) -> ctypes.Array[ctypes.c_ulong]:
    attributes = _Opaque()
    libc.posix_spawnattr_init(attributes)
    libc.posix_spawnattr_setsigmask(attributes, _signal_set(()))
    # Naming those that are not ignored changes nothing, and spares glibc a system call for each.
    heeded = [each for each in signal.valid_signals() if signal.getsignal(each) != signal.SIG_IGN]
    restored = _signal_set((*heeded, *IGNORED_BY_PYTHON, *_IGNORED_BY_GLIBC))
    libc.posix_spawnattr_setsigdefault(attributes, restored)
    flags = _SETSIGDEF | _SETSIGMASK | (_SETSID if new_session else 0)
    libc.posix_spawnattr_setflags(attributes, flags)
    return attributes


def _signal_set(numbers: Collection[int]) -> ctypes.Array[ctypes.c_ulong]:
    """Set the bits by hand, since sigaddset refuses glibc's private signals."""
    bits, width = _Opaque(), 8 * ctypes.sizeof(ctypes.c_ulong)
    for number in numbers:
        word, bit = divmod(number - 1, width)
        bits[word] |= 1 << bit
    return bits


def checked(result: int) -> int:
    """Return the result of a call to `libc`, or raise its error."""
    if result < 0:
        raise OSError(error := ctypes.get_errno(), os.strerror(error))
    return result
