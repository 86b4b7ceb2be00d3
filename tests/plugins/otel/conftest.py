import os

import pytest

from tests.plugins.otel.receiver import Receiver


@pytest.fixture(autouse=True)
def no_tracing_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OTEL_", "LANGFUSE_")):
            monkeypatch.delenv(name)


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running
