"""Connections to one PostgreSQL database, for the journal and for a host's store.

Statements are written as for SQLite, with `?` for parameters. A lost connection takes its whole
pool with it, and the next call connects afresh. So an outage fails quickly and by its real cause,
and the first call after it succeeds.
"""

import functools
import itertools
import os
import re
import selectors
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from agl._base import extras, secrets
from agl._base.text import one_line, well_formed
from agl.errors import AglError, ConfigError

extras.require("cluster", "PostgreSQL", "psycopg", "psycopg_pool")

import psycopg  # noqa: E402
from psycopg.conninfo import conninfo_to_dict  # noqa: E402
from psycopg.types.numeric import FloatLoader  # noqa: E402
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout  # noqa: E402

Connection = psycopg.Connection[tuple[Any, ...]]

WAIT_S = 15  # for a connection, or for a lock
# A key in the URL beats these. They bound the wait for a machine that has gone silent.
_CLIENT = {
    "application_name": "agl",
    "client_encoding": "UTF8",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
_SESSION = f"""
    SET default_transaction_isolation = 'read committed';
    SET lock_timeout = '{WAIT_S}s';
    SET idle_in_transaction_session_timeout = '4s';  -- a frozen process gives up its locks
    SET tcp_keepalives_idle = 5;  -- and so does a machine that has vanished
    SET tcp_keepalives_interval = 2;
    SET tcp_keepalives_count = 3;
    SET client_min_messages = error;
    SET jit = off;
    SET plan_cache_mode = force_custom_plan;  -- so that a parameter can select a partial index
    SET hnsw.ef_search = 100;
    SET hnsw.iterative_scan = strict_order"""
# Locks belong to a database, but two hosts may use one database through different schemas.
_LOCK_ID = "hashtextextended(concat(current_schema(), ' ', ?::text), 0)"

_ESCAPE = "\uffff"  # PostgreSQL's text cannot hold NUL, so it is stored as this and "0"
_ESCAPED = re.compile(f"{_ESCAPE}([01])")
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class _Bound(threading.local):
    """The connection of this thread's transaction."""

    connection: Connection | None = None


class Postgres:
    """Any thread may use it. Every failure is raised as `error`, and names no password."""

    def __init__(self, url: str, error: type[AglError], *, connections: int = 10) -> None:
        self._options = _CLIENT | _parse(url)
        self._error, self._size = error, connections
        self.name = _name_of(self._options)
        self._bound = _Bound()
        self._opening = threading.Lock()
        self._writing = threading.Lock()
        self._pool: ConnectionPool[Connection] | None = None
        self._pid = os.getpid()
        self._refusal: tuple[float, str] = (0.0, "")

    def run(self, sql: str, *params: Any) -> tuple[list[tuple[Any, ...]], int]:
        """One statement's rows, and how many it changed."""
        with self.connection() as connection:
            cursor = connection.execute(_numbered(sql), [_to_cell(value) for value in params])
            rows = cursor.fetchall() if cursor.rownumber is not None else []
            return [_from_row(row) for row in rows], cursor.rowcount

    def rows(self, sql: str, *params: Any) -> list[tuple[Any, ...]]:
        return self.run(sql, *params)[0]

    def copy(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        """Insert many rows quickly. `table` is followed by its columns, in brackets."""
        with self.connection() as connection:
            cursor = connection.cursor()
            with cursor, cursor.copy(f"COPY {table} FROM STDIN") as copy:
                for row in rows:
                    copy.write_row([_to_cell(value) for value in row])

    def lock(self, key: str, *, shared: bool = False) -> None:
        """Keep out every other transaction that locks `key`, unless both share it."""
        self.run(f"SELECT pg_advisory_xact_lock{'_shared' * shared}({_LOCK_ID})", key)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make this thread's statements all or nothing.

        A process has one open at a time. If it froze with ten waiting for a lock, each in turn
        would get the lock, and hold up every other process until it timed out.
        """
        if self._bound.connection:
            yield
            return
        if not self._writing.acquire(timeout=WAIT_S):
            raise self.failure(f"it took no write for {WAIT_S} s")
        try:
            with self.connection() as connection, connection.transaction():
                self._bound.connection = connection
                yield
        finally:
            self._bound.connection = None
            self._writing.release()

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        """The connection of this thread's transaction, or else one from the pool."""
        try:
            if bound := self._bound.connection:
                yield bound
                return
            pool, connection = self._borrow()
            try:
                yield connection
            finally:
                if connection.closed:
                    self._drop(pool)
                pool.putconn(connection)
        except psycopg.Error as error:
            raise self.failure(error) from error

    def connect(self) -> Connection:
        """A connection of the caller's own, for what lasts as long as a session."""
        try:
            connection = psycopg.connect(**self._arguments())
        except psycopg.Error as error:
            raise self.failure(error) from None  # the cause holds the password
        with self.failing(connection):
            _prepare(connection)
        return connection

    @contextmanager
    def failing(self, connection: Connection) -> Iterator[None]:
        """If a connection of the caller's own fails, close it and raise our error."""
        try:
            yield
        except psycopg.Error as error:
            connection.close()
            raise self.failure(error) from error

    def call_lock(self, connection: Connection, function: str, key: str) -> bool:
        """Call one of the server's functions for locks that last as long as `connection`."""
        with self.failing(connection):
            sql = _numbered(f"SELECT {function}({_LOCK_ID})")
            return connection.execute(sql, [_to_cell(key)]).fetchone() == (True,)

    @contextmanager
    def session_lock(self, key: str, *, shared: bool) -> Iterator[bool]:
        """Hold a lock for the block, if it is free. It ends with this process, or the server."""
        function = "pg_try_advisory_lock_shared" if shared else "pg_try_advisory_lock"
        with closing(self.connect()) as connection:
            try:
                yield self.call_lock(connection, function, key)
            finally:
                with suppress(psycopg.Error):  # closing frees it too, but only a moment later
                    connection.execute("SELECT pg_advisory_unlock_all()")

    def close(self) -> None:
        """Give up the pool. It is opened again if need be."""
        if pool := self._pool:
            self._drop(pool)

    def failure(self, cause: object) -> AglError:
        if isinstance(cause, psycopg.Error):  # the detail may quote a row
            cause = cause.diag.message_primary or str(cause).partition("\n")[0]
        reason = one_line(secrets.scrub(str(cause).rpartition("failed: ")[2]), 300).rstrip(".")
        return self._error(f"Cannot use PostgreSQL at {self.name}: {reason}.")

    def _borrow(self) -> tuple[ConnectionPool[Connection], Connection]:
        deadline = time.monotonic() + WAIT_S
        while time.monotonic() < deadline:
            pool = self._open()
            try:
                connection = pool.getconn(timeout=1)
            except PoolTimeout:
                self.connect().close()  # raises if the server is down, and not just busy
                continue
            except PoolClosed:
                continue
            if not has_hung_up(connection):
                return pool, connection
            self._drop(pool)
            pool.putconn(connection)
        raise self.failure(f"no connection was free for {WAIT_S} s")

    def _open(self) -> ConnectionPool[Connection]:
        asked_at = time.monotonic()
        with self._opening:
            if self._pool and self._pid == os.getpid():  # a forked child needs its own
                return self._pool
            if asked_at < self._refusal[0]:  # one failure answers all who queued behind it
                raise self._error(self._refusal[1])
            try:
                self._try()
            except AglError as error:
                self._refusal = time.monotonic(), str(error)
                raise
            pool: ConnectionPool[Connection] = ConnectionPool(
                kwargs=self._arguments(),
                configure=_prepare,
                min_size=1,
                max_size=self._size,
                num_workers=1,
                reconnect_timeout=2,
                name="agl",
                open=True,
            )
            self._pool, self._pid = pool, os.getpid()
            self._close_pool = weakref.finalize(self, _close, pool, self._pid)
            return pool

    def _try(self) -> None:
        """Connect once without the pool, which would hide the cause of a failure."""
        with self.connect() as connection:
            if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
                raise self.failure(f"its encoding is {encoding}. Create it with ENCODING 'UTF8'")

    def _drop(self, pool: ConnectionPool[Connection]) -> None:
        with self._opening:
            if self._pool is pool:
                self._pool = None
                self._close_pool()

    def _arguments(self) -> dict[str, Any]:
        return {"autocommit": True, "cursor_factory": psycopg.RawCursor, **self._options}


def has_hung_up(connection: Connection) -> bool:
    """An idle connection has something to read only if the server has said goodbye."""
    if connection.closed:
        return True
    with _Selector() as selector:
        selector.register(connection.fileno(), selectors.EVENT_READ)
        return bool(selector.select(0))


@functools.lru_cache(maxsize=1024)
def _numbered(sql: str) -> str:
    """`sql` with `$1`, `$2` and so on for each `?` outside quotes."""
    numbers = itertools.count(1)
    return re.sub(r"'[^']*'|\?", lambda m: f"${next(numbers)}" if m[0] == "?" else m[0], sql)


def _to_cell(value: Any) -> Any:
    """A value as PostgreSQL stores it."""
    if isinstance(value, str):
        return well_formed(value).replace(_ESCAPE, f"{_ESCAPE}1").replace("\0", f"{_ESCAPE}0")
    return int(value) if isinstance(value, bool) else value


def _from_row(row: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(
        _ESCAPED.sub(lambda m: _ESCAPE if m[1] == "1" else "\0", cell)
        if type(cell) is str and _ESCAPE in cell
        else cell
        for cell in row
    )


def _prepare(connection: Connection) -> None:
    connection.adapters.register_loader("numeric", FloatLoader)
    connection.execute(_SESSION)


def _close(pool: ConnectionPool[Connection], pid: int) -> None:
    if pid == os.getpid():  # a forked child must leave its parent's connections alone
        pool.close(timeout=1)


def _parse(url: str) -> dict[str, Any]:
    """No message quotes the URL: in a broken one, any part may be the password."""
    scheme, _, rest = url.strip().partition("://")
    try:
        options = conninfo_to_dict(f"postgresql://{rest}")
    except (psycopg.Error, ValueError):
        options = None
    if (
        options is None
        or scheme.lower().partition("+")[0] not in ("postgresql", "postgres")
        or "@" in f"{options.get('host')}{options.get('dbname')}"
        or not re.fullmatch(r"[0-9,]*", str(options.get("port", "")))
    ):
        raise ConfigError(
            "The database's URL cannot be read. Write it as "
            "postgresql://user:password@host:5432/database, with %40 for @, %2F for / "
            "and %25 for % in the password."
        )
    if "password" in options:
        secrets.remember(url)
        secrets.remember(str(options["password"]))
    return options


def _name_of(options: dict[str, Any]) -> str:
    user = f"{options['user']}@" if "user" in options else ""
    port = f":{options['port']}" if "port" in options else ""
    return f"{user}{options.get('host', 'localhost')}{port}/{options.get('dbname', '')}"
