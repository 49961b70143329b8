"""Finishing what a crash or a failure left undone in a claim folder, and removing the folder."""

import os
from contextlib import closing, suppress

from spoold import journal
from spoold.intake.claim import Busy, Folder, Held, stamp
from spoold.intake.taking import Site
from spoold.store import claims
from spoold.store.database import Database


def tidy(folder: Folder, site: Site, db: Database) -> None:
    if folder.busy:
        return
    names = os.listdir(folder.fd)
    accepted = claims.of(db, folder.name) if names else {}
    waiting = [name for name in names if name not in accepted]
    unseen = [name for name in waiting if not site.settling.find(folder.name, name)]
    seen = [site.settling.see(folder.name, n, os.lstat(n, dir_fd=folder.fd)) for n in unseen]
    site.settling.wait(seen, site.queue.settle)
    try:
        for name in accepted.keys() & names:
            _dispose(folder, name, accepted[name], site)
        if not waiting:
            folder.remove()
            with db.transaction():
                claims.forget(db, folder.name)
    finally:
        if not waiting:  # if it is still there, the next scan opens it again
            site.folders.pop(folder.name).close()


def _dispose(folder: Folder, name: str, read_as: str | None, site: Site) -> None:
    with suppress(Busy), closing(Held(folder.fd, name, site.leases_work)) as held:
        if read_as == stamp(held.status) and held.is_intact(folder.fd):
            folder.unlink(name)
            return
    folder.move_aside(name)
    if read_as:
        kept = f"{site.queue.spool}/{folder.aside}/{name}"
        journal.warning(f"{name} changed after it was accepted. The later bytes are kept at {kept}")
