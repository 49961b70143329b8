"""Users and groups."""

import grp
import os
import pwd
from typing import NamedTuple

from spoold.model import values


class Identity(NamedTuple):
    """The ids that a process runs with."""

    uid: int
    gid: int
    groups: list[int]

    def is_in(self, gid: int | None) -> bool:
        return gid == self.gid or gid in self.groups

    def may(self, status: os.stat_result, access: int) -> bool:
        """Tell whether a file's mode gives this user `access`, which is os.R_OK or os.X_OK."""
        if self.uid == 0:
            return True
        if status.st_uid == self.uid:
            access <<= 6
        elif self.is_in(status.st_gid):
            access <<= 3
        return bool(status.st_mode & access)

    def same_rights(self, other: "Identity") -> bool:
        mine, theirs = {self.gid, *self.groups}, {other.gid, *other.groups}
        return (self.uid, self.gid, mine) == (other.uid, other.gid, theirs)


class Account(NamedTuple):
    identity: Identity
    name: str
    home: str
    shell: str


def ourselves() -> Identity:
    return Identity(os.geteuid(), os.getegid(), os.getgroups())


def account(uid: int) -> Account | None:
    try:
        entry = pwd.getpwuid(uid)
    except KeyError:
        # A container may run us under a number that has no name.
        return Account(ourselves(), str(uid), "/", "/bin/sh") if uid == os.geteuid() else None
    identity = Identity(uid, entry.pw_gid, os.getgrouplist(entry.pw_name, entry.pw_gid))
    return Account(identity, entry.pw_name, entry.pw_dir or "/", entry.pw_shell or "/bin/sh")


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return str(gid)


def user_id(name: str) -> int:
    try:
        return (pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)).pw_uid
    except (KeyError, OverflowError, ValueError):
        raise values.BadValue(name, "a user on this host. Create it with useradd") from None


def group_id(name: str) -> int:
    try:
        return (grp.getgrgid(int(name)) if name.isdecimal() else grp.getgrnam(name)).gr_gid
    except (KeyError, OverflowError, ValueError):
        raise values.BadValue(name, "a group on this host. Create it with groupadd") from None


def submitters_group() -> int | None:
    """Return the group `spoold`, whose members may submit to any queue that names no user."""
    try:
        return grp.getgrnam("spoold").gr_gid
    except KeyError:
        return None


def is_private(gid: int, users: set[int]) -> bool:
    """Tell whether only one of `users` is in this group. Such a user often has umask 002."""
    try:
        group = grp.getgrgid(gid)
        owner = pwd.getpwnam(group.gr_name)
    except KeyError:
        return False
    alone = set(group.gr_mem) <= {owner.pw_name}
    return alone and owner.pw_gid == gid and owner.pw_uid in users - {0}
