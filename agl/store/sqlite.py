"""The embedded database: one SQLite file, with one writer and any number of readers."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

from agl._base.jsonio import mended
from agl.store.database import Database, P, Row, StoreError, T

BUSY_TIMEOUT_S = 30


class SqliteDatabase(Database):
    """Writes queue on a lock, not in SQLite's busy handler, which sleeps. Reads never wait."""

    dialect = "sqlite"
    types: ClassVar[Mapping[str, str]] = {
        "serial": "INTEGER PRIMARY KEY AUTOINCREMENT",
        "blob": "BLOB",
    }

    def __init__(self, path: str | Path) -> None:
        super().__init__()
        self.name = str(path)
        self._memory = self.name == ":memory:"
        self._writing = threading.RLock()
        self._readers: list[sqlite3.Connection] = []
        self._closed = False
        try:
            self._writer = self._connect()
            self._writer.execute("PRAGMA journal_mode = WAL")
            # A commit then survives the death of the process without waiting for the disk.
            self._writer.execute("PRAGMA synchronous = NORMAL")
            self._writer.execute("PRAGMA foreign_keys = ON")
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def rows(self, sql: str, *params: Any) -> list[Row]:
        if self._memory or self.in_transaction or sql.lstrip()[:6].upper() != "SELECT":
            with self._writing:
                return self._run(self._writer, sql, params)[0]
        reader = self._reader()
        try:
            return self._run(reader, sql, params)[0]
        finally:
            self._readers.append(reader)

    def execute(self, sql: str, *params: Any) -> int:
        with self._writing:
            return self._run(self._writer, sql, params)[1]

    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self.transaction():
            for row in rows:
                self._run(self._writer, sql, row)

    def lock(self, key: str, *, shared: bool = False) -> None:
        """A SQLite transaction already keeps out every other."""

    async def run(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return work(*args, **kwargs)  # a local statement costs less than a hop to a thread

    def close(self) -> None:
        with self._writing:
            self._closed = True
            while self._readers:
                self._readers.pop().close()
            self._writer.close()

    @contextmanager
    def _begin(self) -> Iterator[None]:
        with self._writing:
            self._run(self._writer, "BEGIN IMMEDIATE", ())
            try:
                yield
                self._run(self._writer, "COMMIT", ())
            finally:
                if not self._closed and self._writer.in_transaction:
                    self._writer.rollback()

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(
            self.name, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
        )

    def _reader(self) -> sqlite3.Connection:
        if self._closed:
            raise StoreError(f"The store {self.name} is closed.")
        try:
            return self._readers.pop()
        except IndexError:
            try:
                return self._connect()
            except sqlite3.Error as error:
                raise self._failure(error) from error

    def _run(
        self, connection: sqlite3.Connection, sql: str, params: Sequence[Any]
    ) -> tuple[list[Row], int]:
        try:
            try:
                cursor = connection.execute(sql, params)
            except UnicodeEncodeError:
                cursor = connection.execute(sql, mended(list(params)))
            return cursor.fetchall(), cursor.rowcount
        except (sqlite3.Error, OverflowError) as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> StoreError:
        return StoreError(f"Cannot use the store {self.name}: {error}.")
