import pytest

from agl import Journal


@pytest.fixture
def journal():
    with Journal("runs.db") as opened:
        yield opened
