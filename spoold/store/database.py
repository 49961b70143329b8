"""One connection to the state: its transactions, and its errors in a user's words."""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar
from urllib.parse import quote

from spoold.errors import BadState, Refusal
from spoold.model.task import State
from spoold.reporting import text

Row = tuple[Any, ...]
Action = Callable[[], object]
T = TypeVar("T")

_RESERVE, _RESERVE_STEP = 2 << 20, 512 << 10

# sqlite3 binds these as they are, but first searches at length for an adapter unless it has one.
sqlite3.register_adapter(type(None), {None: None}.get)
sqlite3.register_adapter(bytes, bytes)
sqlite3.register_adapter(bool, int)
sqlite3.register_adapter(State, str)


class Unavailable(Refusal):
    """The disk is full or failing. Nothing was changed, and a later try may work."""


def damaged(path: str, symptom: str) -> BadState:
    """Return the error for a database that cannot be trusted."""
    state = os.path.dirname(path)
    return BadState(
        f"{path} is damaged: {symptom}. It was left as it is. Restore {state} from a backup, "
        f"or move {state} aside to start with an empty queue."
    )


def release_reserve(path: str) -> bool:
    """Shorten the reserve of the database at `path`, and tell whether there was any."""
    with suppress(OSError), open(f"{path}.reserve", "r+b") as file:
        if length := file.seek(0, os.SEEK_END):
            file.truncate(max(length - _RESERVE_STEP, 0))
            os.fsync(file.fileno())  # ext4 does not use the blocks again before this
            return True
    return False


class Database:
    """Runs SQL, and ties effects and memory to the outcome of each transaction.

    It holds the connection, the actions that wait for the commit, and the caches that mirror rows.
    A commit runs those actions, and a rollback drops both them and the caches. Transactions do not
    nest. Any part may open one, but only the modules of `store` write SQL.
    """

    def __init__(self, path: str, *, writable: bool) -> None:
        self.path = path
        self.vetted = False  # until then, a missing table is damage and not a bug of ours
        self._on_commit: list[Action] = []
        self._first_on_commit: list[Action] = []
        self._cache_clearers: list[Action] = []
        self._files: dict[str, os.stat_result] = {}  # as they were when they were opened
        address = f"file:{quote(os.fsencode(path))}?mode={'rw' if writable else 'ro'}"
        try:
            # An IoThread may use it too, while the loop stands still.
            self._connection = sqlite3.connect(
                address, uri=True, isolation_level=None, timeout=1, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._explain(error) from None
        self._cursor = self._connection.cursor()  # one serves, since all rows are fetched

    def close(self) -> None:
        self._connection.close()

    def remember_files(self) -> None:
        """Note which files the database and its log are, for `require_same_files`."""
        self._files = {path: os.stat(path) for path in (self.path, f"{self.path}-wal")}

    def require_same_files(self) -> None:
        """Raise unless the paths still lead to the files that are open.

        SQLite goes on writing to a file that was removed or moved away, and the next daemon would
        know nothing of what was accepted or started since.
        """
        for path, opened in self._files.items():
            try:
                found = os.stat(path)
            except OSError as error:
                raise Unavailable(
                    f"{path} is no longer there: {error.strerror}. "
                    "Move it back, or restart the daemon to do without it."
                ) from None
            if not os.path.samestat(found, opened):
                raise BadState(
                    f"{path} was replaced while the daemon had it open, so the daemon has stopped. "
                    f"Start it again once all of {os.path.dirname(path)} is in place."
                )

    def keep_reserve(self) -> None:
        """Set some room aside in a file, if the disk can spare it, for `release_reserve`."""
        with suppress(OSError), open(f"{self.path}.reserve", "ab") as file:
            disk = os.fstatvfs(file.fileno())
            length = min(_RESERVE, disk.f_blocks * disk.f_frsize // 16)
            if file.tell() < length < disk.f_bavail * disk.f_frsize // 2:
                os.posix_fallocate(file.fileno(), 0, length)

    def release_reserve(self) -> bool:
        """Free room for a few commits on a full disk, and tell whether any was left to free."""
        return release_reserve(self.path)

    def commit_even_if_full(self, change: Action) -> None:
        """Make a change in a transaction of its own, drawing on the reserve if the disk is full."""
        try:
            with self.transaction():
                change()
        except Unavailable:
            if not self.release_reserve():
                raise
            self.commit_even_if_full(change)

    def rows(self, sql: str, *parameters: object) -> list[Row]:
        try:
            return self._cursor.execute(sql, parameters).fetchall()
        except UnicodeEncodeError:
            return self.rows(sql, *map(_storable, parameters))
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def run(self, sql: str, *parameters: object) -> None:
        self.rows(sql, *parameters)

    def change(self, sql: str, *parameters: object) -> int:
        """Run a statement, and return how many rows it has changed."""
        self.rows(sql, *parameters)
        return self._cursor.rowcount

    def one(self, sql: str, *parameters: object) -> Row | None:
        rows = self.rows(sql, *parameters)
        return rows[0] if rows else None

    def value(self, sql: str, *parameters: object) -> Any:
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def column(self, sql: str, *parameters: object) -> list[Any]:
        return [row[0] for row in self.rows(sql, *parameters)]

    def insert(self, table: str, row: Sequence[object]) -> int:
        """Add a row, and return its id."""
        self.rows(f"INSERT INTO {table} VALUES (?{', ?' * (len(row) - 1)})", *row)
        return self._cursor.lastrowid or 0

    def script(self, sql: str) -> None:
        """Run several statements as one transaction."""
        try:
            self._connection.executescript(f"BEGIN IMMEDIATE; {sql}; COMMIT;")
        except sqlite3.Error as error:
            self._roll_back()
            raise self._explain(error) from None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the changes within it all or none. If it ends without an error, they are on disk."""
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.require_same_files()
            self.run("COMMIT")
        except BaseException:
            self._roll_back()
            raise
        actions = self._first_on_commit + self._on_commit
        self._first_on_commit, self._on_commit = [], []
        for action in actions:
            action()

    def on_commit(self, action: Action, *, urgent: bool = False) -> None:
        """Put off an action until the transaction is durable. Urgent ones go first."""
        (self._first_on_commit if urgent else self._on_commit).append(action)

    def cached(self, load: Callable[[], T]) -> Callable[[], T]:
        """Return a getter for a value in memory that mirrors the database.

        Its owner changes both together, and gets it before changing the rows. A rollback drops
        the value and the next call loads it again, so nothing has to be undone by hand.
        """
        getter = cache(load)
        self._cache_clearers.append(getter.cache_clear)
        return getter

    def _roll_back(self) -> None:
        with suppress(sqlite3.Error):  # SQLite has often done it already
            self._connection.rollback()
        self._first_on_commit, self._on_commit = [], []
        for clear in self._cache_clearers:
            clear()

    def _explain(self, error: sqlite3.Error) -> Exception:
        code = (getattr(error, "sqlite_errorcode", None) or 0) & 0xFF
        if code == sqlite3.SQLITE_ERROR and self.vetted:
            return error
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            return damaged(self.path, str(error))
        if isinstance(error, sqlite3.OperationalError):
            advice = "Make room on its disk, or mend it." if code != sqlite3.SQLITE_BUSY else ""
            return Unavailable(f"{self.path} cannot be used: {error}. {advice}".rstrip())
        return error


def _storable(value: object) -> object:
    """Spell out the bytes of a file name that are not UTF-8, which SQLite would refuse."""
    return text.unicode(value) if isinstance(value, str) else value
