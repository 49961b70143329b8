"""From a stored task to what a back end runs: model/launching.py, with what the daemon adds."""

import os
import sys
import time
from collections.abc import Callable

from spoold.config import accounts
from spoold.config.accounts import Identity
from spoold.config.file import Queue, default_shell
from spoold.config.paths import VARIABLES, Paths
from spoold.errors import Refusal
from spoold.model import launching
from spoold.model.launch import Launch
from spoold.model.options import Options
from spoold.model.task import Attempt, Body, Context, Task
from spoold.model.variables import TOKEN_VARIABLE
from spoold.scheduler.logins import Login, Logins

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_ACCOUNTS_LAST = 5.0  # a look-up may go over the network, so a burst shares one
_DEFAULTS = Options()


class Launcher:
    """Adds to a launch its user's rights and environment, and the SPOOLD_ variables.

    It keeps each user's account for a few seconds. Only the dispatcher calls it.
    """

    def __init__(self, paths: Paths, logins: Logins) -> None:
        self._paths = paths
        self._logins = logins
        self._ourselves = accounts.ourselves()
        self._drops: dict[int, tuple[float, Login, Context]] = {}
        # systemd gives a service the system's locale.
        own = {k: v for k, v in os.environ.items() if k.startswith(("LANG", "LC_"))}
        self._locale = {"LANG": "C.UTF-8", **own}

    def is_ready(self, task: Task, body: Body, ready: Callable[[], None]) -> bool:
        """Tell whether `make` has all that it needs. If not, `ready` is called when it has."""
        context = body.spec.context
        return bool(context and context.limits) or self._logins.is_current(task.uid, ready)

    def make(
        self, task: Task, attempt: Attempt, queue: Queue, body: Body, properties: list[str]
    ) -> tuple[Launch, bytes]:
        """Return an attempt's launch and its payload, or raise a Refusal."""
        spec = body.spec
        if spec.argv and task.kind == "data" and queue.hot_folder:  # its handler may be mended
            argv = queue.hot_folder.command(queue.command_shell, spec.argv[-1])
            body = body._replace(spec=spec._replace(argv=argv))
        options = Options(**spec.options) if spec.options else _DEFAULTS
        login = self._logins.get(task.uid)
        context = spec.context or self._as_a_drop(task.uid, login)
        if not spec.context and spec.inherits_locale:
            context = context._replace(env=self._locale | context.env)
        if not context.limits:  # it was submitted to an older spoold, or from another container
            context = context._replace(limits=login.limits)
        variables = {
            **self._paths.environment,
            "SPOOLD_TASK_ID": str(task.id),
            "SPOOLD_QUEUE": task.queue,
            "SPOOLD_ATTEMPT": str(attempt.number),
            "SPOOLD_SLOT": str(attempt.slot),
            TOKEN_VARIABLE: attempt.token,
            **(spec.variables or {}),
        }
        launch, payload = launching.make(
            task.name,
            body,
            options,
            context,
            queue.shell,
            launching.original_of(spec.path, task.name if task.batch else None),
            variables,
            token=attempt.token,
            credentials=self._credentials(Identity(task.uid, context.gid, context.groups)),
            accepted_at=task.accepted_at,
            output=spec.output or self._paths.output_of_attempt(task.id, attempt.number),
            max_output=queue.max_output,
            relayed=spec.caller_is_told and not task.batch,
            systemd=properties,
            needed_file=spec.argv[-1] if spec.argv and task.kind == "data" else None,
        )
        for name in VARIABLES:  # the submitter's may lead to another daemon
            if name not in variables:
                launch.env.pop(name, None)
        if login.nice and not spec.context:  # the task's own outranks it
            launch = launch._replace(process_options={"nice": login.nice, **launch.process_options})
        return launch, payload

    def _credentials(self, identity: Identity) -> Identity | None:
        if identity == self._ourselves:
            return None
        if self._ourselves.uid == 0:
            return None if identity.same_rights(self._ourselves) else identity
        if identity.uid != self._ourselves.uid:
            raise Refusal(f"only root can run it as {accounts.user_name(identity.uid)}")
        return None

    def _as_a_drop(self, uid: int, login: Login) -> Context:
        expires, made_from, context = self._drops.get(uid, (0, None, None))
        if not context or made_from is not login or time.monotonic() > expires:
            context = self._as_under_cron(uid, login)
            self._drops[uid] = time.monotonic() + _ACCOUNTS_LAST, login, context
        return context

    def _as_under_cron(self, uid: int, login: Login) -> Context:
        if not (account := accounts.account(uid)):
            raise Refusal(f"user {uid} no longer exists")
        identity, name, home, shell = account
        if os.path.basename(shell) in ("nologin", "false"):  # flock -c and ssh -J run $SHELL
            shell = default_shell()
        env = dict(login.env)
        env |= {"HOME": home, "USER": name, "LOGNAME": name, "SHELL": shell}
        env["PATH"] = search_path(login.env.get("PATH", ""))
        return Context(identity.gid, identity.groups, home, env, login.umask, login.limits)


def search_path(from_pam: str) -> str:
    """Return ours, then PAM's, then the daemon's own directory, for a nested `spoold` in a venv."""
    own, command = os.path.split(os.path.abspath(sys.argv[0]))
    directories = [*_PATH.split(":"), *from_pam.split(":")]
    if command == "spoold":
        directories.append(own)
    return ":".join(dict.fromkeys(filter(None, directories)))
