"""A bundled plugin's own SQLite file, and its twin in memory for incognito turns."""

import math
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from weakref import WeakKeyDictionary

from agl import ConfigError, sdk

VERSION = 1

Place = tuple[float, str]  # in a list: a row's time, then its id, as two rows may share a time
NEWEST: Place = (math.inf, "")

# Kept by host, not by plugin, so that a reload forgets nothing.
_in_memory: WeakKeyDictionary[object, dict[Path, sqlite3.Connection]] = WeakKeyDictionary()
_memory_lock = threading.RLock()


def is_incognito() -> bool:
    turn = sdk.turn_info()
    return bool(turn and turn["incognito"])


class Shelf:
    """The file is made on the first write. `schema` is one `CREATE TABLE` statement."""

    def __init__(self, host: object, path: Path, schema: str) -> None:
        self._host, self._path, self._schema = host, path, schema

    def read(self, sql: str, *values: object, incognito: bool = False) -> list[sqlite3.Row]:
        if not (incognito or self._path.exists()):
            return []
        with self._connection(incognito) as db:
            return db.execute(sql, values).fetchall()

    @contextmanager
    def writing(self, *, incognito: bool = False) -> Iterator[sqlite3.Connection]:
        """A transaction that no other writer, in any process, overlaps."""
        with self._connection(incognito) as db, db:
            db.execute("BEGIN IMMEDIATE")
            yield db

    @contextmanager
    def _connection(self, incognito: bool) -> Iterator[sqlite3.Connection]:
        if incognito:
            with _memory_lock:
                held = _in_memory.setdefault(self._host, {})
                if self._path not in held:
                    db = sqlite3.connect(":memory:", check_same_thread=False)
                    held[self._path] = self._prepared(db)
                yield held[self._path]
        else:
            with closing(sqlite3.connect(self._path, timeout=30)) as db:
                yield self._prepared(db)

    def _prepared(self, db: sqlite3.Connection) -> sqlite3.Connection:
        db.row_factory = sqlite3.Row
        try:
            version = db.execute("PRAGMA user_version").fetchone()[0]
        except sqlite3.DatabaseError as error:
            raise ConfigError(f"Cannot read {self._path}: {error}. Restore or move it.") from None
        if version > VERSION:
            raise ConfigError(f"{self._path} was written by a newer agl. Upgrade agl to read it.")
        if version < VERSION:
            db.executescript(
                f"BEGIN IMMEDIATE; {self._schema}; PRAGMA user_version = {VERSION}; COMMIT"
            )
        return db
