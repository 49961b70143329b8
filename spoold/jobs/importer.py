"""Turning a crontab into jobs that do what cron did.

A line that cannot be carried over is left out, with a remark that is an error. Where Debian's cron
and cronie read a line differently, a remark says which reading the job has.
"""

import hashlib
import re
import shlex
from typing import Any, NamedTuple

import tomlkit

from spoold.config import accounts, keys, reader
from spoold.errors import Refusal
from spoold.jobs import cron_line
from spoold.jobs.crontab import BadLine, Comment, CronEntry, Line, Variable
from spoold.model import options, values
from spoold.reporting.text import printable, unicode

_CRONS_VARIABLES = {"SHELL": "/bin/sh", "PATH": "/usr/bin:/bin"}
_LIKE_CRON = {
    "catch_up": "1m",
    "inherit": False,
    "weight": 0,
    "timeout": 0,
    "retries": 0,
    "unique": False,
}
_VALUE = "(?:[0-9]+|[A-Za-z]{3})"
_TERM = re.compile(rf"{_VALUE}|(?:\*|{_VALUE}-{_VALUE})(?:/[0-9]+)?")
# What says little about a line: a test for whether to run it, and the walk through a directory.
_GUARD = re.compile(r"""^(?:(?:test|\[|command -v) [^"'\\&|;`(]*(?:&&|\|\|)[\s{(]*)*""")
_RUN_PARTS = re.compile(r"\brun-parts (?:--report )?/etc/(cron\.[a-z]+)\b")


class Remark(NamedTuple):
    """What the user must be told about a line."""

    number: int
    text: str
    is_error: bool = False


class Importer:
    """Writes the TOML for one crontab.

    It holds the variables that the lines so far have set, the names that their jobs have taken, and
    the remarks on them. `user` is for entries that name none. Only `import-crontab` calls it.
    """

    def __init__(self, lines: list[Line], user: str | None) -> None:
        self.remarks: list[Remark] = []
        self._lines = lines
        self._user = user
        self._hint = "" if user else " If the crontab has no user column, give --as USER."
        self._variables = dict(_CRONS_VARIABLES)
        self._names: set[str] = set()
        # Tables of one name are merged, so even a line that is in two crontabs needs two names.
        meaning = [line[1:] for line in lines if isinstance(line, CronEntry | Variable)]
        self._digest = hashlib.sha256(ascii([user, meaning]).encode()).hexdigest()

    def toml(self) -> str:
        """Return the jobs, with the crontab's comments and the remarks in their places."""
        parts = []
        for line in self._lines:
            earlier = len(self.remarks)
            try:
                text = self._convert(line)
            except (Refusal, values.BadValue) as why:
                error = f"not imported: {str(why).removesuffix('.')}."
                self.remarks[earlier:] = [Remark(line.number, error, is_error=True)]
                text = "\n"
            for remark in self.remarks[earlier:]:
                parts.append(f"# line {remark.number}: {printable(remark.text)}\n")
            parts.append(text)
        return "".join(parts)

    def _convert(self, line: Line) -> str:
        if isinstance(line, Comment):
            return printable(line.text.expandtabs()) + "\n"
        if isinstance(line, BadLine):
            raise Refusal(f"it is no whole entry, and no setting with paired quotes.{self._hint}")
        if isinstance(line, Variable):
            self._set(line)
            return ""
        name, job = self._job(line)
        text = _table(name, job)
        self._names.add(name)
        return text

    def _note(self, line: Line, text: str) -> None:
        self.remarks.append(Remark(line.number, text))

    def _set(self, variable: Variable) -> None:
        _, name, value = variable
        values.variables({name: value})
        if name in ("MAILFROM", "CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING") and value:
            error = f"{name} has no effect on spoold's mail. The jobs only get it as a variable."
            self.remarks.append(Remark(variable.number, error, is_error=True))
        if name in ("CRON_TZ", "RANDOM_DELAY") and value:
            self._note(variable, f"{name} is obeyed, as by cronie. Debian's cron ignores it.")
        if value != value.rstrip():
            self._note(variable, "the blanks at its end are kept. Debian's cron drops them.")
        if name != "LOGNAME":  # which cron lets nobody set
            self._variables[name] = value

    def _job(self, entry: CronEntry) -> tuple[str, dict[str, Any]]:
        env, command = dict(self._variables), entry.command
        if "\\\\" in entry.written_command:
            self._note(entry, r"\\ is read as \, as by Debian's cron. cronie keeps both.")
        mails_only_failures = re.match(r"-n\s+", command)
        if mails_only_failures:
            command = command[mails_only_failures.end() :]
        own: dict[str, Any] = {}
        if cron_line.is_spoold_cron(env["SHELL"]):
            env["SHELL"] = cron_line.real_shell(env)
            env.pop("SPOOLD_SHELL", None)
            own = self._taken_over(entry, env.pop("SPOOLD_QUEUE", ""))
        user = self._user_of(entry)
        job: dict[str, Any] = {"command": command, "stdin": entry.stdin or None}
        job["schedule"] = self._schedule(entry)
        if not entry.schedule.endswith("@reboot"):
            job["timezone"] = env.get("CRON_TZ") or None
            job["jitter"] = f"{env['RANDOM_DELAY']}m" if env.get("RANDOM_DELAY") else None
        shell = shlex.quote(values.absolute_path(env["SHELL"]))
        job |= {"user": user, "shell": shell, "cwd": env.get("HOME")}
        mail_to = ",".join(keys.addresses(env.get("MAILTO", user)))
        job["mail_output"] = bool(mail_to and not mails_only_failures)
        # Without mail_to, output goes where cron sent it, and alerts where the queue's go.
        if not job["mail_output"] or "queue" in own:
            job["mail_to"] = mail_to
        job["on_failure"] = None if mail_to else ""
        job |= _LIKE_CRON | own | {"env": env | own.get("env", {})}
        name = job.pop("name", None) or self._default_name(command)
        return name, {key: value for key, value in job.items() if value is not None}

    def _taken_over(self, entry: CronEntry, queue: str) -> dict[str, Any]:
        """Return the keys that spoold-cron took from SPOOLD_QUEUE and from the line's comment."""
        pairs = cron_line.settings(entry.command)
        own: dict[str, Any] = {key: value for key, value in pairs if key in ("name", "queue")}
        flags = [(key, value) for key, value in pairs if key not in own]
        parsed = options.parse([*flags])
        if queue := own.get("queue", queue):
            self._note(entry, f'it runs as its own user, even if queue "{queue}" has another.')
            own["queue"] = queue
            own |= dict.fromkeys(("inherit", "weight", "timeout", "retries"))  # as the queue says
        if own.get("name") in self._names:
            raise Refusal(f'an earlier line is named "{own["name"]}" too. Rename one.')
        for spelling, value in flags:
            key = options.canonical(spelling)
            own[key] = parsed[key] if options.OPTIONS[key].repeats else value
        return own

    def _user_of(self, entry: CronEntry) -> str:
        user = entry.user or self._user or ""
        if not re.fullmatch(r"\w[\w.@$\\-]*", user):
            raise Refusal(f'"{user[:60]}" cannot name a user.{self._hint}')
        try:
            accounts.user_id(user)
        except values.BadValue:
            self._note(entry, f'this host has no user "{user}".{self._hint}')
        return user

    def _schedule(self, entry: CronEntry) -> str:
        schedule = entry.schedule.removeprefix("-")
        if schedule != entry.schedule:
            self._note(entry, 'its runs are logged in spite of the "-", but not its command.')
        # spoold knows more forms, which mean other things to cron.
        for term in [] if schedule.startswith("@") else re.split("[ ,]", schedule):
            if not _TERM.fullmatch(term):
                raise Refusal(
                    f'"{term[:60]}" is not a form that all crons read alike. Use forms such as '
                    '5, 0-59/10, */10 and mon-fri, and RANDOM_DELAY in place of "~".'
                )
        return schedule

    def _default_name(self, command: str) -> str:
        """Return the program and a hash. It holds no argument, since one may be a secret."""
        directory = _RUN_PARTS.search(command)
        program = directory[1] if directory else cron_line.program_of(_GUARD.sub("", command))
        digest = hashlib.sha256(f"{self._digest} {len(self._names)}".encode()).hexdigest()
        return f"{program}-{digest[:8]}"


def _table(name: str, job: dict[str, Any]) -> str:
    """Return a job's TOML, or refuse one that the config would not take."""
    for key, value in job.items():
        try:
            (reader.JOB_KEYS.get(key) or options.OPTIONS[key]).parse(value)
        except values.BadValue as error:
            raise Refusal(f"{key}: {error}.") from None
    command, env = job["command"], tomlkit.inline_table()
    env.update(job["env"])
    needs_no_escapes = command.isprintable() and "'" not in command
    table = job | {"command": tomlkit.string(command, literal=needs_no_escapes), "env": env}
    text = tomlkit.dumps({"jobs": {name: table}})
    if unicode(text) != text:
        raise Refusal("it, or a variable above it, is not UTF-8 text. Save the file as UTF-8.")
    return f"{text}\n"
