"""Telling a cancel of our own task from a `CancelledError` that a plugin only ran into."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stray_cancel_fails() -> Iterator[None]:
    """Around a plugin's code: if it awaited some cancelled task, that is an ordinary failure."""
    task = asyncio.current_task()
    assert task is not None
    cancels = task.cancelling()  # not always 0, as a host also closes after a Ctrl-C
    try:
        yield
    except asyncio.CancelledError as error:
        if task.cancelling() > cancels:
            raise
        raise RuntimeError("it awaited a cancelled task, which raised CancelledError") from error
