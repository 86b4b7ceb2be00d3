"""Real PostgreSQL and Temporal. tests/conftest.py offers these fixtures to every test.

Each is started once, when a test first asks for it, and stopped at the end. Without the programs
a test skips and says how to get them; in CI it fails. A test that stops a service need not start
it again.
"""

import itertools
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from scripts import services

__all__ = ["database_url", "new_database", "postgres", "temporal", "temporal_address"]

# Under xdist, tests with this mark share one worker, and so one of each service.
uses_services = pytest.mark.xdist_group("services")
POSTGRES = pytest.param("postgres", marks=uses_services)
CLUSTER = pytest.param("cluster", marks=uses_services)

_numbers = itertools.count()


@contextmanager
def _started(kind, **options):
    # Not under pytest's own folder, which the user that PostgreSQL runs as cannot enter.
    with tempfile.TemporaryDirectory(prefix="agl-services-") as folder:
        try:
            service = kind(Path(folder), **options)
        except services.Missing as missing:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))
        with service:
            yield service


@pytest.fixture(scope="session")
def postgres():
    with _started(services.Postgres, fsync=False) as service:
        yield service


@pytest.fixture(scope="session")
def temporal():
    with _started(services.Temporal) as service:
        yield service


@pytest.fixture
def new_database(postgres):
    """Makes an empty database, and returns its URL."""
    import psycopg

    names = []

    def run(statement):
        if not postgres.running:
            postgres.start()
        with psycopg.connect(postgres.url(), autocommit=True) as connection:
            connection.execute(statement)

    def new_database(options=""):
        names.append(name := f"test_{next(_numbers)}")
        run(f"CREATE DATABASE {name} {options}")
        return postgres.url(name)

    yield new_database
    for name in names:
        run(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@pytest.fixture
def database_url(new_database):
    return new_database()


@pytest.fixture
def temporal_address(temporal):
    """Tests share it. Hosts on different databases have different task queues."""
    return temporal.start().address
