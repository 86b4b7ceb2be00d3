import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from agl.store import SqliteDatabase, StoreError, migrate

FIRST = ["CREATE TABLE notes (id {serial}, text TEXT, body {blob})"]
SECOND = ["ALTER TABLE notes ADD COLUMN stars INTEGER", {"another dialect": "not SQL"}]


@pytest.fixture
def notes(db):
    migrate(db, {"notes": [FIRST]})
    return db


def test_a_later_migration_keeps_the_rows(notes):
    assert notes.value("INSERT INTO notes (text, body) VALUES (?, ?) RETURNING id", "a", b"\0") == 1

    migrate(notes, {"notes": [FIRST, SECOND]})
    migrate(notes, {"notes": [FIRST, SECOND]})

    assert notes.rows("SELECT text, body, stars FROM notes") == [("a", b"\0", None)]


def test_a_newer_store_is_refused_and_no_part_of_it_changes(db):
    migrate(db, {"notes": [FIRST, SECOND]})

    with pytest.raises(StoreError, match=r"version 2 of the notes tables.*Upgrade agl"):
        migrate(db, {"other": [["CREATE TABLE other (n INTEGER)"]], "notes": [FIRST]})

    assert db.rows("SELECT part, version FROM schema_versions") == [("notes", 2)]


def test_a_failed_transaction_leaves_nothing_and_tells_nobody(notes):
    told = []
    with pytest.raises(StoreError), notes.transaction():
        with notes.transaction():
            notes.execute("INSERT INTO notes (text) VALUES ('a')")
            notes.after_commit(lambda: told.append("stored"))
        notes.execute("INSERT INTO nowhere VALUES (1)")

    assert (notes.value("SELECT count(*) FROM notes"), told) == (0, [])


def test_after_commit_sees_the_stored_row(notes):
    seen = []
    with notes.transaction():
        notes.after_commit(lambda: seen.append(notes.value("SELECT text FROM notes")))
        notes.execute("INSERT INTO notes (text) VALUES (?)", "a\ud83db")

    assert seen == ["a\ufffdb"]


def test_a_locked_read_then_write_loses_no_update(notes):
    notes.execute("INSERT INTO notes (text) VALUES ('0')")

    def add_one(_):
        with notes.transaction(lock="count"):
            count = int(notes.value("SELECT text FROM notes"))
            notes.execute("UPDATE notes SET text = ?", str(count + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(add_one, range(200)))

    assert notes.value("SELECT text FROM notes") == "200"


WRITER = """
from agl.store import SqliteDatabase
db = SqliteDatabase("shared.db")
print(flush=True)
for _ in range(400):
    with db.transaction():
        db.value("SELECT count(*) FROM notes")
        db.execute("INSERT INTO notes (text) VALUES ('process')")
"""


def test_eight_threads_and_a_second_process_share_one_file():
    db = SqliteDatabase("shared.db")
    migrate(db, {"notes": [FIRST]})
    with subprocess.Popen([sys.executable, "-c", WRITER], stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(db.execute, ["INSERT INTO notes (text) VALUES ('thread')"] * 400))

    assert (other.returncode, db.value("SELECT count(*) FROM notes")) == (0, 800)


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes.db").write_text("plain words, " * 100)

    with pytest.raises(StoreError, match=r"notes\.db: file is not a database"):
        SqliteDatabase(tmp_path / "notes.db")
