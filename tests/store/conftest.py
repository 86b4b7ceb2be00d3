import pytest

from agl.store import SqliteDatabase


@pytest.fixture(params=["sqlite"])
def db(request, tmp_path):
    """An empty database of each dialect."""
    database = SqliteDatabase(tmp_path / "test.db")
    yield database
    database.close()
