"""Choosing and opening a host's store, journal and engine."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from agl.errors import ConfigError
from agl.host.clock import Clock
from agl.host.config import Config
from agl.host.engines.embedded import EmbeddedEngine
from agl.host.home import sole_use
from agl.host.space import Space
from agl.journal import Journal
from agl.knowledge import MIGRATIONS as KNOWLEDGE_MIGRATIONS
from agl.store import SqliteDatabase, Store

STORE_FILE = "host.db"
JOURNAL_FILE = "journal.db"


@contextmanager
def stored_space(home: Path, config: Config, clock: Clock) -> Iterator[Space]:
    """What outlives the process. The engine is not yet open."""
    if config.cluster.database_url or config.cluster.temporal_address:
        raise ConfigError(
            "This agl runs a host on one machine only. "
            "Unset cluster.database_url and cluster.temporal_address."
        )
    with ExitStack() as stack:
        stack.enter_context(sole_use(home))
        db = stack.enter_context(closing(SqliteDatabase(home / STORE_FILE)))
        store = Store(db, {"knowledge": KNOWLEDGE_MIGRATIONS})
        journal = stack.enter_context(closing(Journal(home / JOURNAL_FILE)))
        yield Space(store, EmbeddedEngine(clock), journal)


@contextmanager
def incognito_space(clock: Clock) -> Iterator[Space]:
    """The same, in memory."""
    with closing(SqliteDatabase(":memory:")) as db, closing(Journal(":memory:")) as journal:
        yield Space(Store(db), EmbeddedEngine(clock), journal, incognito=True)
