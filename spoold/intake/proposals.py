"""Checking what was dropped or submitted, so that it is accepted whole or not at all."""

import os
import stat
from collections.abc import Callable, Generator

from spoold.config import accounts
from spoold.config.file import Queue
from spoold.errors import Refusal
from spoold.intake.claim import Held
from spoold.model import batch, options, script
from spoold.model.names import is_glob
from spoold.model.options import Settings
from spoold.model.task import Proposal
from spoold.store.history import History

# Raises a Refusal if the queue's back end cannot honour the options.
Check = Callable[[Queue, Settings], None]

MAX_AFTER, MAX_AFTER_GLOBS = 10_000, 10

_PIECE = 2000
_NOT_FILES = {
    stat.S_IFLNK: "it is a symbolic link. Copy the file itself.",
    stat.S_IFDIR: "it is a directory. Give it to `spoold submit`, or copy the scripts in it.",
    stat.S_IFIFO: "it is a FIFO. Drop a regular file.",
}


def examine(proposal: Proposal, queue: Queue, check: Check) -> Generator[None, None, Proposal]:
    """Its options come in as its flags alone. They go out with the config's and the header's."""
    task, spec, source = proposal[:3]
    header: Settings = {}
    if task.kind == "batch":
        header = batch.header(source)
    elif spec.file:
        text = script.tidy(source)
        script.interpreter(spec.file, text, queue.shell)
        header = script.header(text)
    if (spec.file or task.kind == "batch") and (remark := batch.late_header(source)):
        task = task._replace(note="; ".join(filter(None, (task.note, remark))))
    settings = options.merge(queue.options, header, spec.options)
    check(queue, settings)
    after = settings.get("after", ())
    if len(after) > MAX_AFTER or sum(map(is_glob, after)) > MAX_AFTER_GLOBS:
        raise Refusal(f"after may name {MAX_AFTER:,} tasks, {MAX_AFTER_GLOBS} of them by a glob.")
    if task.kind != "batch":
        return proposal._replace(task=task, spec=spec._replace(options=settings))
    total = 0
    for total, member in enumerate(batch.members(task.name, source), 1):
        if own := batch.member_header(member):
            check(queue, options.merge(settings, own, spec.options))
        if not total % _PIECE:
            yield
    spec = spec._replace(options=settings, flags=spec.options)
    return proposal._replace(task=task, spec=spec, total=total)


def needs(proposal: Proposal, history: History) -> list[int]:
    ids = []
    for pattern in proposal.spec.options.get("after", ()):
        if not (found := history.matching(pattern)):
            raise Refusal(f'it is to run after "{pattern}", and there is no such task.')
        ids += [task.id for task in found]
    return ids


def contents(held: Held, queue: Queue) -> bytes:
    if not stat.S_ISREG(held.status.st_mode):
        kind = stat.S_IFMT(held.status.st_mode)
        raise Refusal(_NOT_FILES.get(kind, "it is a device or a socket. Drop a regular file."))
    # Else a link to a secret would be run, and quoted in error messages, for the queue's user.
    if held.fd is None or not (_can_read(queue.uid, held) or dropper(held, queue) != queue.uid):
        user = accounts.user_name(queue.uid)
        raise Refusal(f"{user} cannot read it. Make it readable, or give it to {user}.")
    if not held.status.st_size:
        raise Refusal("it was emptied while it was being taken. Drop it again.")
    if held.status.st_size > script.MAX_SIZE:
        raise Refusal(script.TOO_LARGE)
    return held.read()


def dropper(held: Held, queue: Queue) -> int:
    """A member of the queue's group counts as the submitter of their own files."""
    if queue.drop_group is None:
        return queue.uid
    owner = accounts.account(held.status.st_uid)
    return owner.identity.uid if owner and owner.identity.is_in(queue.drop_group) else queue.uid


def _can_read(uid: int, held: Held) -> bool:
    if uid in (os.geteuid(), held.status.st_uid):
        return True
    user = accounts.account(uid)
    return bool(user and user.identity.may(held.status, os.R_OK))
