import pytest

from agl.knowledge import MIGRATIONS, Knowledge, SqliteIndex
from agl.store import SqliteDatabase, migrate
from tests.knowledge.aids import Clock, Topics


@pytest.fixture
def open_index(tmp_path):
    """Opens a named store. Opening one twice is what a second process does."""
    opened = []

    def open_index(name="home"):
        opened.append(db := SqliteDatabase(tmp_path / f"{name}.db"))
        migrate(db, {"knowledge": MIGRATIONS})
        return SqliteIndex(db)

    yield open_index
    for db in opened:
        db.close()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def keywords(open_index, clock):
    return Knowledge(open_index(), clock=clock)


@pytest.fixture(params=["keywords", "hybrid"])
def knowledge(request, open_index, clock):
    embedder = Topics() if request.param == "hybrid" else None
    return Knowledge(open_index(), commons=open_index("commons"), embedder=embedder, clock=clock)
