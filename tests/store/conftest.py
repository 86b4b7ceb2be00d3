import pytest

from agl.store import SqliteDatabase
from agl.store.postgres import PostgresDatabase
from tests.services import POSTGRES


@pytest.fixture(params=["sqlite", POSTGRES])
def db(request, tmp_path):
    """An empty database of each dialect."""
    if request.param == "postgres":
        database = PostgresDatabase(request.getfixturevalue("database_url"))
    else:
        database = SqliteDatabase(tmp_path / "test.db")
    yield database
    database.close()
