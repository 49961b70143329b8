"""The key `systemd`: which properties of a service it may hold."""

import re

from spoold.model import values

# Patterns for the names that are refused, and what to do about each.
_REFUSED = {
    "User|Group|DynamicUser|PAMName": 'Use the key "user"',
    "Environment|SetCredential": (
        'Any user could read it. Use the key "env", EnvironmentFile or LoadCredential'
    ),
    "Runtime(Max|Rand).*|(Job.*)?Timeout.*|Watchdog.*": 'Use the key "timeout"',
    "Kill.*|SendSIG.*|FinalKillSignal": 'Use the key "kill_after"',
    "Restart.*|StartLimit.*": 'Use the key "retries"',
    (
        "Type|ExitType|RemainAfterExit|SuccessExitStatus|Exec(Start|Stop|Reload|Condition).*"
        "|Standard.*|TTY.*|PIDFile|GuessMainPID|BusName|NotifyAccess|CollectMode|AddRef"
        "|(Condition|Assert|RefuseManual).*|StopWhenUnneeded|DefaultDependencies"
        "|BindsTo|PartOf|Conflicts|StopPropagatedFrom|(Success|Failure)Action.*"
    ): "Leave it out, since spoold must start the task, watch it and end it",
}
_SETTING = re.compile(r"[A-Za-z0-9]+=[^\0\r\n]*")


def properties(value: object) -> list[str]:
    """Read a list of NAME=VALUE. No message repeats a value, which may be a secret."""
    settings = value if isinstance(value, list) else [value]
    for number, setting in enumerate(settings, 1):
        if not isinstance(setting, str) or not _SETTING.fullmatch(setting):
            raise values.BadValue(f"item {number}", 'a property such as "ProtectSystem=strict"')
        name = setting.partition("=")[0]
        if setting.rstrip() == "EnvironmentFile=":  # it would drop the file that holds the command
            raise values.BadValue(name, "a property that may be empty. Name a file")
        for pattern, remedy in _REFUSED.items():
            if re.fullmatch(pattern, name):
                raise values.BadValue(name, f"a property that a task may have. {remedy}")
    return [*map(str, settings)]
