"""Schema versions. Each part of a store (the host's tables, knowledge) counts its own.

A released migration never changes; a new one is added at the end of its list.
"""

from collections.abc import Mapping, Sequence

from agl.store.database import Database, StoreError

# SQL for every dialect, or SQL by dialect; a dialect that is left out skips the statement.
# `{serial}` is a generated integer primary key and `{blob}` a column of bytes.
Statement = str | Mapping[str, str]
Migration = Sequence[Statement]


def migrate(db: Database, parts: Mapping[str, Sequence[Migration]]) -> None:
    """Bring each part to its latest version, all or nothing. A newer store is refused untouched."""
    with db.transaction(lock="migrate"):
        db.execute(
            "CREATE TABLE IF NOT EXISTS schema_versions"
            " (part TEXT PRIMARY KEY, version INTEGER NOT NULL)"
        )
        versions: dict[str, int] = dict(db.rows("SELECT part, version FROM schema_versions"))
        for part, migrations in parts.items():
            version = versions.get(part, 0)
            if version > len(migrations):
                raise StoreError(
                    f"{db.name} holds version {version} of the {part} tables, and this agl knows "
                    f"up to version {len(migrations)}. Upgrade agl to open it."
                )
            if version < len(migrations):
                for migration in migrations[version:]:
                    _apply(db, migration)
                db.execute(
                    "INSERT INTO schema_versions (part, version) VALUES (?, ?)"
                    " ON CONFLICT (part) DO UPDATE SET version = excluded.version",
                    part,
                    len(migrations),
                )


def _apply(db: Database, migration: Migration) -> None:
    for statement in migration:
        if sql := statement if isinstance(statement, str) else statement.get(db.dialect):
            for token, column_type in db.types.items():
                sql = sql.replace(f"{{{token}}}", column_type)
            db.execute(sql)
