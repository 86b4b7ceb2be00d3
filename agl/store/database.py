"""A thin database object, so that the SQL above it is written once for every dialect.

Statements use `?` for parameters and only what SQLite 3.40 and PostgreSQL share (`RETURNING`,
`ON CONFLICT`, partial indexes). Booleans are stored as 0 and 1, JSON as text, times as epoch
seconds. A transaction belongs to its thread, so never `await` inside one.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, ClassVar, ParamSpec, TypeVar

from agl.errors import AglError

P = ParamSpec("P")
T = TypeVar("T")
Row = tuple[Any, ...]


class StoreError(AglError):
    """The store cannot be opened, read or written. Nothing of the failed change was kept."""


class _Open(threading.local):
    """This thread's open transaction, as the calls that wait for its commit."""

    callbacks: list[Callable[[], object]] | None = None


class Database(ABC):
    """Every method may be called from any thread, and raises `StoreError` when it fails."""

    dialect: ClassVar[str]  # "sqlite" or "postgres"
    types: ClassVar[Mapping[str, str]]  # what `{serial}` and `{blob}` mean in a migration
    name: str  # for messages, so it holds no password

    def __init__(self) -> None:
        self._open = _Open()

    @abstractmethod
    def rows(self, sql: str, *params: Any) -> list[Row]:
        """Run one statement and return its rows."""

    @abstractmethod
    def execute(self, sql: str, *params: Any) -> int:
        """Run one statement and return how many rows it changed."""

    @abstractmethod
    def many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run one statement for each of `rows`, all or nothing."""

    @abstractmethod
    def lock(self, key: str, *, shared: bool = False) -> None:
        """Inside a transaction: keep out every other that locks `key`, unless both share it."""

    @abstractmethod
    async def run(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call short blocking `work` from the event loop, in the way that suits this database."""

    @abstractmethod
    def close(self) -> None:
        """Give up every connection."""

    @abstractmethod
    def _begin(self) -> AbstractContextManager[None]:
        """Bind a connection to this thread; commit at the end, or roll back on an exception."""

    def row(self, sql: str, *params: Any) -> Row | None:
        """The first row, if there is one."""
        rows = self.rows(sql, *params)
        return rows[0] if rows else None

    def value(self, sql: str, *params: Any) -> Any:
        """The first column of the first row, or `None`."""
        rows = self.rows(sql, *params)
        return rows[0][0] if rows else None

    @property
    def in_transaction(self) -> bool:
        """Whether this thread has a transaction open."""
        return self._open.callbacks is not None

    @contextmanager
    def transaction(self, lock: str | None = None) -> Iterator[None]:
        """Make this thread's statements all or nothing. An inner block joins the outer one.

        Code that reads and then writes what it read must name a `lock`.
        """
        if self.in_transaction:
            if lock is not None:
                self.lock(lock)
            yield
            return
        callbacks: list[Callable[[], object]] = []
        with self._begin():
            self._open.callbacks = callbacks
            try:
                if lock is not None:
                    self.lock(lock)
                yield
            finally:
                self._open.callbacks = None
        for callback in callbacks:
            callback()

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Call `callback` once what was written so far is stored, and never if it is undone."""
        if self._open.callbacks is None:
            callback()
        else:
            self._open.callbacks.append(callback)
