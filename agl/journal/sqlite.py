"""A journal in a SQLite file.

A record's row id is its run's number followed by its position. So a run's records lie together
and in order, and an append touches one page, with no index to keep.
"""

import contextlib
import hashlib
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

from agl.errors import JournalError
from agl.journal.backend import Record, RunInfo
from agl.journal.locks import Locks, locks_at

APPLICATION_ID = 0x61676C6A  # "aglj"
FILE_VERSION = 1
_BUSY_TIMEOUT_S = 30
_SPAN = 2**32  # row ids for each run
_APPENDS_PER_TRUNCATION = 32

_SCHEMA = (
    """CREATE TABLE runs (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
       status TEXT NOT NULL, created_at REAL NOT NULL, updated_at REAL NOT NULL)""",
    "CREATE TABLE records (id INTEGER PRIMARY KEY, key TEXT NOT NULL, body BLOB NOT NULL)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FILE_VERSION}",
)
_OF_RUN = f"id BETWEEN :run * {_SPAN} AND (:run + 1) * {_SPAN} - 1"
_APPEND = f"""INSERT INTO records VALUES (
    coalesce((SELECT max(id) + 1 FROM records WHERE {_OF_RUN}), :run * {_SPAN}), :key, :body)"""


class SqliteBackend:
    def __init__(self, path: str | os.PathLike[str], *, fsync: bool = False) -> None:
        self._path = None if path == ":memory:" else Path(path).expanduser().resolve()
        self._fsync = fsync
        self._guard = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._pid = 0
        self._appends = 0
        self._locks = locks_at(Path(f"{self._path}-lock")) if self._path else Locks(None)
        if self._path and self._path.is_dir():
            raise JournalError(f"{self._path} is a folder. Name a file in it, such as runs.db.")
        with self._database():  # so that a wrong file is refused now
            pass

    async def claim(self, run_id: str, name: str) -> "_Claim":
        self._lock(run_id)
        try:
            with self._transaction() as db:
                before = db.execute("SELECT status FROM runs WHERE id = ?", (run_id,)).fetchone()
                db.execute(
                    """INSERT INTO runs VALUES (NULL, :id, :name, 'running', :now, :now)
                       ON CONFLICT (id) DO UPDATE SET status = 'running'""",
                    {"id": run_id, "name": name, "now": time.time()},
                )
                number = self._number(db, run_id)
                return _Claim(self, run_id, number, self.records(run_id), before and before[0])
        except BaseException:
            self._locks.release(_lock_number(run_id))
            raise

    def records(self, run_id: str) -> list[Record]:
        with self._database() as db:
            query = f"SELECT key, body FROM records WHERE {_OF_RUN} ORDER BY id"
            return db.execute(query, {"run": self._number(db, run_id)}).fetchall()

    def add(self, run_id: str, key: str, body: bytes) -> bool:
        with self._transaction() as db:
            row = {"run": self._number(db, run_id), "key": key, "body": body}
            taken = db.execute(f"SELECT 1 FROM records WHERE {_OF_RUN} AND key = :key", row)
            return bool(row["run"] and not taken.fetchone() and db.execute(_APPEND, row))

    def runs(self, *, status: str | None = None, limit: int | None = None) -> list[RunInfo]:
        with self._database() as db:
            rows = db.execute(
                """SELECT id, name, status, created_at, updated_at FROM runs
                   WHERE coalesce(status = ?, 1) ORDER BY updated_at DESC LIMIT ?""",
                (status, -1 if limit is None else limit),
            )
            return [RunInfo(*row) for row in rows]

    def delete(self, run_id: str) -> bool:
        self._lock(run_id)
        try:
            with self._transaction() as db:
                run = {"run": self._number(db, run_id)}
                db.execute(f"DELETE FROM records WHERE {_OF_RUN}", run)
                return db.execute("DELETE FROM runs WHERE number = :run", run).rowcount > 0
        finally:
            self._locks.release(_lock_number(run_id))

    def close(self) -> None:
        with self._guard:
            if self._connection and self._path:
                self._connection.close()
                self._connection = None

    def _lock(self, run_id: str) -> None:
        try:
            free = self._locks.acquire(_lock_number(run_id))
        except OSError as error:
            raise JournalError(f"Cannot lock {self._path}-lock: {error.strerror}.") from error
        if not free:
            raise JournalError(
                f"Run {run_id!r} is already running. Wait for it, or use another id."
            )

    @staticmethod
    def _number(db: sqlite3.Connection, run_id: str) -> int:
        row = db.execute("SELECT number FROM runs WHERE id = ?", (run_id,)).fetchone()
        return int(row[0]) if row else 0

    @contextlib.contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        with self._guard:
            try:
                if self._connection is None or (self._path and self._pid != os.getpid()):
                    self._connection, self._pid = self._connect(), os.getpid()
                    weakref.finalize(self, _close, self._connection, self._pid)
                yield self._connection
            except (sqlite3.Error, OSError, UnicodeEncodeError) as error:
                raise JournalError(f"Cannot use the journal {self._path}: {error}.") from error

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._database() as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    def _connect(self) -> sqlite3.Connection:
        if self._path and not self._path.exists():
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):  # it will hold whole conversations
                self._path.touch(0o600, exist_ok=False)
        db = sqlite3.connect(
            self._path or ":memory:",
            timeout=_BUSY_TIMEOUT_S,
            isolation_level=None,
            check_same_thread=False,
        )
        try:
            if self._is_new(db):
                db.execute("PRAGMA page_size = 8192")  # 4096 would half fill with 2 KB results
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    for statement in _SCHEMA if self._is_new(db) else ():
                        db.execute(statement)
            _use_wal(db)
            db.execute(f"PRAGMA synchronous = {'FULL' if self._fsync else 'NORMAL'}")
        except BaseException:
            db.close()
            raise
        return db

    def _is_new(self, db: sqlite3.Connection) -> bool:
        """Whether the file is empty. One that is not a journal we can read is refused."""
        not_ours = JournalError(f"{self._path} is not an agl journal. Choose another path.")
        try:
            application, version, tables = db.execute(
                """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
                   FROM pragma_application_id, pragma_user_version"""
            ).fetchone()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                raise not_ours from None
            raise
        if (application, version, tables) == (0, 0, 0):
            if self._path and self._path.stat().st_size == 1:  # which SQLite takes for empty
                raise not_ours
            return True
        if application != APPLICATION_ID:
            raise not_ours
        if version > FILE_VERSION:
            raise JournalError(
                f"{self._path} is a journal of version {version}, and this agl reads up to "
                f"{FILE_VERSION}. Upgrade agl to open this newer file."
            )
        return False


class _Claim:
    def __init__(
        self,
        backend: SqliteBackend,
        run_id: str,
        number: int,
        records: list[Record],
        was: str | None,
    ) -> None:
        self.records = records
        self._backend, self._run_id, self._number, self._was = backend, run_id, number, was
        self._released = self._appended = False

    async def append(self, key: str, body: bytes) -> None:
        if self._released:  # a thread that the run stopped waiting for may still get here
            raise JournalError(f"Run {self._run_id!r} has ended, so nothing more is recorded.")
        with self._backend._database() as db:
            db.execute(_APPEND, {"run": self._number, "key": key, "body": body})
            self._backend._appends += 1
        self._appended = True

    async def release(self, status: str | None) -> None:
        backend, self._released = self._backend, True
        is_news = status is not None and (self._appended or status != self._was)
        try:
            with backend._database() as db:
                db.execute(
                    """UPDATE runs SET status = ?, updated_at = coalesce(?, updated_at)
                       WHERE number = ?""",
                    (
                        status or self._was or "error",
                        time.time() if is_news else None,
                        self._number,
                    ),
                )
                if backend._appends >= _APPENDS_PER_TRUNCATION and backend._locks.is_last():
                    backend._appends = 0
                    _truncate_wal(db)
        finally:
            backend._locks.release(_lock_number(self._run_id))


def _lock_number(run_id: str) -> int:
    digest = hashlib.blake2b(run_id.encode(errors="replace"), digest_size=7).digest()
    return int.from_bytes(digest) + 1


def _use_wal(db: sqlite3.Connection) -> None:
    # This pragma does not wait its turn, so processes that start together must retry.
    deadline = time.monotonic() + _BUSY_TIMEOUT_S
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _truncate_wal(db: sqlite3.Connection) -> None:
    """Give back the log's space, unless that would mean waiting for another process."""
    db.execute("PRAGMA busy_timeout = 0")
    try:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    finally:
        db.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_S * 1000}")


def _close(db: sqlite3.Connection, pid: int) -> None:
    if pid == os.getpid():  # a forked child must leave its parent's connection alone
        db.close()
