"""Where a host keeps all that it knows. Internal: programs reach it through the host."""

from agl.store.database import Database, StoreError
from agl.store.migrate import Migration, migrate
from agl.store.sqlite import SqliteDatabase
from agl.store.store import Store

__all__ = ["Database", "Migration", "SqliteDatabase", "Store", "StoreError", "migrate"]
