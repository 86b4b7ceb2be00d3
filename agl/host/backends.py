"""Choosing and opening a host's store, journal and engine.

`cluster.database_url` chooses the store and `cluster.temporal_address` the engine. Only with
both can several processes share the work, so otherwise a second one is refused.
"""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from agl.errors import ConfigError
from agl.host.clock import Clock
from agl.host.config import ClusterSettings, Config
from agl.host.engines import Engine
from agl.host.engines.channels import Channels
from agl.host.engines.embedded import EmbeddedEngine
from agl.host.engines.relay import Relay
from agl.host.home import sole_use
from agl.host.space import Space
from agl.journal import Journal
from agl.knowledge import MIGRATIONS as KNOWLEDGE_MIGRATIONS
from agl.store import Database, SqliteDatabase, Store

if TYPE_CHECKING:
    from agl.store.postgres import PostgresDatabase

STORE_FILE = "host.db"
JOURNAL_FILE = "journal.db"
OTHER_PARTS = {"knowledge": KNOWLEDGE_MIGRATIONS}


@contextmanager
def stored_space(home: Path, config: Config, clock: Clock) -> Iterator[Space]:
    """What outlives the process. The engine is not yet open."""
    settings = config.cluster
    shared = bool(settings.database_url and settings.temporal_address)
    with ExitStack() as stack:
        if settings.database_url:
            from agl.host.turn_journal import TurnJournal

            postgres = stack.enter_context(open_postgres(settings, shared=shared))
            store, journal = Store(postgres, OTHER_PARTS), Journal(TurnJournal(postgres.server))
        else:
            stack.enter_context(sole_use(home))
            sqlite = stack.enter_context(closing(SqliteDatabase(home / STORE_FILE)))
            store, journal = Store(sqlite, OTHER_PARTS), Journal(home / JOURNAL_FILE)
        stack.enter_context(journal)
        engine: Engine = EmbeddedEngine(clock)
        if settings.temporal_address:
            from agl.host.engines.temporal import TemporalEngine

            name = cluster_name(store.db)
            channels = Relay(postgres.server, name) if shared else Channels()
            engine = TemporalEngine(settings, home, name, channels, clock)
        yield Space(store, engine, journal, shared=shared)


@contextmanager
def incognito_space(clock: Clock) -> Iterator[Space]:
    """The same, in memory."""
    with closing(SqliteDatabase(":memory:")) as db, closing(Journal(":memory:")) as journal:
        yield Space(Store(db), EmbeddedEngine(clock), journal, incognito=True)


@contextmanager
def open_postgres(settings: ClusterSettings, *, shared: bool) -> Iterator["PostgresDatabase"]:
    """The database, for this process alone unless it is `shared`."""
    from agl.store.postgres import PostgresDatabase

    db = PostgresDatabase(settings.database_url, connections=settings.connections)
    with closing(db), db.server.session_lock("in use", shared=shared) as granted:
        if not granted:
            raise ConfigError(
                f"Another host is using {db.name}. Stop it, or give every process "
                "cluster.temporal_address, so that they can share the work."
            )
        yield db


def cluster_name(db: Database) -> str:
    """Names a store's task queues in Temporal. A copy under another name gets its own."""
    with db.transaction(lock="migrate"):
        db.execute("CREATE TABLE IF NOT EXISTS cluster (id TEXT NOT NULL)")
        if (identity := db.value("SELECT id FROM cluster")) is None:
            db.execute("INSERT INTO cluster (id) VALUES (?)", identity := uuid.uuid4().hex)
    place = db.name if db.dialect == "sqlite" else db.value("SELECT current_database()")
    return f"agl-{hashlib.sha256(f'{identity} {place!a}'.encode()).hexdigest()[:12]}"
