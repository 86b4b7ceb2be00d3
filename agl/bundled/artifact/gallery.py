"""Where artifacts are kept. An incognito turn's stay in memory, and it changes no others."""

import os
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from agl import ConfigError, sdk
from agl.bundled._shelf import NEWEST, Place, Shelf, is_incognito
from agl.host import NotFound, Registry

from .kinds import checked, kind_named

_SCHEMA = """CREATE TABLE IF NOT EXISTS versions (
    id TEXT, version INTEGER, kind TEXT, title TEXT, session_id TEXT, created_at REAL, code TEXT,
    PRIMARY KEY (id, version))"""
_INSERT = "INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?, ?)"
_LATEST = "SELECT * FROM versions WHERE id = ? ORDER BY version DESC LIMIT 1"
_INCOGNITO = "tmp-"  # how the ids of those in memory begin


@dataclass(frozen=True, slots=True)
class Artifact:
    id: str
    version: int
    kind: str
    title: str
    session_id: str
    created_at: float
    code: str

    @property
    def message(self) -> str:
        return f"Showing {self.title or self.kind!r} as {self.id}, version {self.version}."

    @property
    def ref(self) -> str:
        return f"\n[artifact:{self.id}@{self.version}]"


class Gallery:
    def __init__(self, registry: Registry, folder: Path) -> None:
        self._shelf = Shelf(registry.host, folder / "artifacts.db", _SCHEMA)
        self._emit = registry.emit

    def add(self, kind: str, code: str, title: str = "") -> Artifact:
        kind, turn, incognito = kind_named(kind), sdk.turn_info(), is_incognito()
        made = Artifact(
            id=(_INCOGNITO if incognito else "art-") + os.urandom(5).hex(),
            version=1,
            kind=kind,
            title=_title(title),
            session_id=turn["session_id"] if turn else "",
            created_at=time.time(),
            code=checked(kind, code),
        )
        with self._shelf.writing(incognito=incognito) as db:
            db.execute(_INSERT, astuple(made))
        self._emit("changed", {"id": made.id})
        return made

    def revise(
        self, artifact_id: str, edit: Callable[[Artifact], str], title: str = ""
    ) -> Artifact:
        """Store `edit(latest)` as the next version. If another got in first, edit that one."""
        while True:
            latest = self._changeable(artifact_id)
            made = replace(
                latest,
                version=latest.version + 1,
                title=_title(title) or latest.title,
                created_at=time.time(),
                code=checked(latest.kind, edit(latest)),
            )
            with self._shelf.writing(incognito=_in_memory(made.id)) as db:
                if (row := db.execute(_LATEST, [made.id]).fetchone()) and row[1] == latest.version:
                    db.execute(_INSERT, astuple(made))
                    break
        self._emit("changed", {"id": made.id})
        return made

    def get(self, artifact_id: str, version: int | None = None) -> Artifact:
        """One version, by default the latest."""
        incognito = _in_memory(artifact_id)
        if not (rows := self._shelf.read(_LATEST, _title(artifact_id), incognito=incognito)):
            raise NotFound(f"There is no artifact {artifact_id!r:.60}.")
        latest = Artifact(*rows[0])
        if version is None:
            return latest
        if 1 <= version <= latest.version:
            query = "SELECT * FROM versions WHERE id = ? AND version = ?"
            for row in self._shelf.read(query, latest.id, version, incognito=incognito):
                return Artifact(*row)
        raise NotFound(f"{latest.id} has the versions 1 to {latest.version}.")

    def latest(self, limit: int, before: Place = NEWEST) -> list[Artifact]:
        """Each artifact's latest version without its code, newest first."""
        query = """SELECT id, max(version), kind, title, session_id, created_at, '' FROM versions
            GROUP BY id HAVING (created_at, id) < (?, ?)
            ORDER BY created_at DESC, id DESC LIMIT ?"""
        rows = self._shelf.read(query, *before, limit, incognito=is_incognito())
        return [Artifact(*row) for row in rows]

    def delete(self, artifact_id: str) -> None:
        found = self._changeable(artifact_id)
        with self._shelf.writing(incognito=_in_memory(found.id)) as db:
            db.execute("DELETE FROM versions WHERE id = ?", [found.id])
        self._emit("changed", {"id": found.id})

    def _changeable(self, artifact_id: str) -> Artifact:
        found = self.get(artifact_id)
        if is_incognito() and not _in_memory(found.id):
            raise ConfigError("An incognito turn cannot change a stored artifact. Show a new one.")
        return found


def _in_memory(artifact_id: str) -> bool:
    return artifact_id.startswith(_INCOGNITO)


def _title(text: object) -> str:
    return " ".join(str(text or "").encode(errors="replace").decode().split())[:200]
