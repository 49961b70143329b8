"""The rule that turns a task into a launch. The daemon and `spoold run` both follow it."""

from collections.abc import Mapping, Sequence
from posixpath import join
from typing import Any

from spoold.model import batch, own_path, script
from spoold.model.launch import Launch
from spoold.model.options import Options
from spoold.model.task import Body, Context

_NO_FILES = ("/dev/fd/", "/dev/stdin", "/proc/")  # as in `spoold submit <(generate)`


def original_of(given: str | None, member: str | None) -> str | None:
    """Return where a script lay. A member of a directory is named as in `nightly/1-dump/db.sh`."""
    if not given or given.startswith(_NO_FILES):
        return None
    return join(given, member.partition("/")[2]) if member else given


def make(
    name: str,
    body: Body,
    options: Options,
    context: Context,
    shell: Sequence[str],
    original: str | None,
    variables: Mapping[str, str],
    **more: Any,
) -> tuple[Launch, bytes]:
    """Return an attempt's launch and its payload, or raise a Refusal.

    `shell` runs a script that names no interpreter. `variables` outrank the task's own, and `more`
    holds the fields of Launch that the task does not decide.
    """
    spec, source, stdin = body
    argv = spec.argv or []
    file = spec.file
    if file:
        source = script.tidy(source)
        argv = script.interpreter(file, source, shell)
        more["starts_itself"] = script.starts_itself(source)
        if original:
            more |= {
                "original": original,
                "real_path": spec.real_path,
                "need": None if options.standalone else own_path.need_of(argv, source),
            }
        else:
            more["locks_itself"] = own_path.locks_itself(argv, source)
    elif not argv:  # a line of a batch, which goes in a file since anyone can read an argument
        argv, file = batch.LINE_SHELL, f"line-{name.rpartition(':')[2]}"
    env = {**context.env, **options.env, "SPOOLD_TASK_NAME": name, **variables}
    env.pop("_", None)  # the submitting shell's note of the last command that it ran
    is_unaware = "BASH_ENV" not in env and own_path.never_sees_its_path(argv, source)
    if spec.file and original and not is_unaware:  # under an alias, some of bash's errors differ
        more["alias"] = own_path.alias(argv, original)
    launch = Launch(
        argv,
        file,
        _directories(options.cwd, context, is_submitters=spec.context is not None),
        env,
        int(options.umask, 8) if options.umask else context.umask,
        options.timeout or None,
        options.kill_after,
        script_size=len(source) if file else 0,
        copy_is_reusable=is_unaware,
        limits=context.limits,
        weight=options.weight,
        process_options=options.of_process(),
        **more,
    )
    return launch, (source + stdin if file else stdin)


def _directories(cwd: str | None, context: Context, is_submitters: bool) -> list[str]:
    """Return the directories to try in turn as the working directory."""
    if not cwd:  # a drop starts in its user's home, which a system account often lacks
        return [context.cwd] if is_submitters else [context.cwd, "/"]
    if f"{cwd}/".startswith("~/"):
        cwd = context.env.get("HOME", "/") + cwd[1:]
    return [join(context.cwd, cwd)]
