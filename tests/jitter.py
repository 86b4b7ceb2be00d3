"""`pytest --jitter SEED` delays worker threads at random, as a busy machine does now and then.

A test, or a feature, that counts on the order in which threads finish fails here at once.
"""

import random
import time

import pytest

from agl._base import threads

LONGEST_S = 0.01


def pytest_addoption(parser):
    parser.addoption("--jitter", type=int, metavar="SEED", help="delay worker threads at random")


@pytest.fixture(autouse=True)
def jitter(request):
    if (seed := request.config.getoption("jitter")) is None:
        yield
        return
    chance, submit = random.Random(f"{seed} {request.node.nodeid}"), threads.submit

    def submit_late(job):
        before, after = (LONGEST_S * chance.random() ** 3 for _ in range(2))

        def late():
            time.sleep(before)
            report = job()
            time.sleep(after)
            return report

        submit(late)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threads, "submit", submit_late)
        yield
