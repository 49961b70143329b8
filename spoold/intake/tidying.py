"""Finishing what a crash or a failure left undone in a claim folder, and removing the folder."""

import os
from contextlib import closing, suppress

from spoold import journal
from spoold.intake.claim import Busy, Folder, Held, stamp
from spoold.intake.taking import SpoolDir
from spoold.store import claims
from spoold.store.database import Database


def tidy(folder: Folder, spool_dir: SpoolDir, db: Database) -> None:
    if folder.busy:
        return
    names = os.listdir(folder.fd)
    accepted = claims.of(db, folder.name) if names else {}
    waiting = [name for name in names if name not in accepted]
    unseen = [name for name in waiting if not spool_dir.settling.find(folder.name, name)]
    seen = [spool_dir.settling.see(folder.name, n, os.lstat(n, dir_fd=folder.fd)) for n in unseen]
    spool_dir.settling.wait(seen, spool_dir.queue.settle)
    try:
        for name in accepted.keys() & names:
            _dispose(folder, name, accepted[name], spool_dir)
        if not waiting:
            folder.remove()
            with db.transaction():
                claims.forget(db, folder.name)
    finally:
        if not waiting:  # if it is still there, the next scan opens it again
            spool_dir.folders.pop(folder.name).close()


def _dispose(folder: Folder, name: str, read_as: str | None, spool_dir: SpoolDir) -> None:
    with suppress(Busy), closing(Held(folder.fd, name, spool_dir.leases_work)) as held:
        if read_as == stamp(held.status) and held.is_intact(folder.fd):
            folder.unlink(name)
            return
    folder.move_aside(name)
    if read_as:
        kept = f"{spool_dir.queue.spool}/{folder.aside}/{name}"
        journal.warning(f"{name} changed after it was accepted. The later bytes are kept at {kept}")
