"""From a stored task to what a back end runs: its command, its user and its environment."""

import os
import sys
import time

from spoold.config import accounts
from spoold.config.accounts import Account, Identity
from spoold.config.file import Queue, default_shell
from spoold.config.paths import VARIABLES, Paths
from spoold.errors import Refusal
from spoold.model import batch, script
from spoold.model.launch import TOKEN_VARIABLE, Launch
from spoold.model.options import Options
from spoold.model.task import Attempt, Body, Context, Task

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_ACCOUNTS_LAST = 5.0  # a look-up may go over the network, so a burst shares one


class Launcher:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._ourselves = accounts.ourselves()
        self._contexts: dict[int, tuple[float, Context]] = {}
        # systemd gives a service the system's locale.
        locale = {k: v for k, v in os.environ.items() if k.startswith(("LANG", "LC_"))}
        self._common = {"LANG": "C.UTF-8", **locale, "PATH": _path()}

    def make(self, task: Task, attempt: Attempt, queue: Queue, body: Body) -> tuple[Launch, bytes]:
        spec, source, stdin = body
        options = Options(**spec.options)
        context = spec.context or self._as_a_drop(task.uid)
        argv, file, payload = spec.argv or [], spec.file, stdin
        if task.kind == "line":
            argv, file, payload = batch.LINE_SHELL, f"line-{task.name.rpartition(':')[2]}", source
        elif file:
            payload = script.tidy(source)
            argv = script.interpreter(file, payload, queue.shell)
        if options.cwd:
            home = context.env.get("HOME", "/")
            cwd = home + options.cwd[1:] if f"{options.cwd}/".startswith("~/") else options.cwd
            directories = [os.path.join(context.cwd, cwd)]
        else:
            directories = [context.cwd] if spec.context else [context.cwd, "/"]
        env = {**context.env, **options.env}
        for name in VARIABLES:
            env.pop(name, None)
        env |= self._paths.environment
        env |= {
            "SPOOLD_TASK_ID": str(task.id),
            "SPOOLD_TASK_NAME": task.name,
            "SPOOLD_QUEUE": task.queue,
            "SPOOLD_ATTEMPT": str(attempt.number),
            "SPOOLD_SLOT": str(attempt.slot),
            TOKEN_VARIABLE: attempt.token,
        }
        env |= spec.variables or {}
        identity = Identity(task.uid, context.gid, context.groups)
        launch = Launch(
            token=attempt.token,
            argv=argv,
            file=file,
            directories=directories,
            env=env,
            umask=int(options.umask, 8) if options.umask else context.umask,
            credentials=self._credentials(identity),
            output=spec.output or self._paths.output_of_attempt(task.id, attempt.number),
            max_output=queue.max_output,
            timeout=options.timeout or None,
            kill_after=options.kill_after,
            weight=task.weight,
            nice=options.nice,
            memory=options.memory,
            cpu=options.cpu,
            relayed=spec.caller_is_told and not task.batch,
        )
        return launch, payload

    def _credentials(self, identity: Identity) -> Identity | None:
        if self._ourselves.uid == 0:
            return None if identity.same_rights(self._ourselves) else identity
        if identity.uid != self._ourselves.uid:
            raise Refusal(f"only root can run it as {accounts.user_name(identity.uid)}")
        return None

    def _as_a_drop(self, uid: int) -> Context:
        expires, context = self._contexts.get(uid, (0, None))
        if not context or time.monotonic() > expires:
            if not (account := accounts.account(uid)):
                raise Refusal(f"user {uid} no longer exists")
            context = self._clean_context(account)
            self._contexts[uid] = time.monotonic() + _ACCOUNTS_LAST, context
        return context

    def _clean_context(self, account: Account) -> Context:
        identity, name, home, shell = account
        if os.path.basename(shell) in ("nologin", "false"):  # flock -c and ssh -J run $SHELL
            shell = default_shell()
        env = {"HOME": home, "USER": name, "LOGNAME": name, "SHELL": shell, **self._common}
        return Context(identity.gid, identity.groups, home, env, umask=0o022)


def _path() -> str:
    """With the daemon's own command last, so that a nested `spoold` is found in a venv too."""
    directory, name = os.path.split(os.path.abspath(sys.argv[0]))
    return (
        f"{_PATH}:{directory}" if name == "spoold" and directory not in _PATH.split(":") else _PATH
    )
