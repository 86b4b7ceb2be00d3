"""The note that a running `agl serve` leaves in its home, so that `agl chat` can find it.

The server holds a lock on a second file. A note without that lock is a dead server's, and its
port may be someone else's by now, who must not be sent the token.
"""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from agl._base import jsonio, system

NOTE = "server.json"
LOCK = "server.lock"
# Two bytes of that file. To test the first is to hold it, so testers take turns by the second.
_SERVING, _TESTING = 0, 1
_PATIENCE_S = 10


@contextlib.contextmanager
def announced(home: Path, url: str) -> Iterator[None]:
    """Where a cluster's servers share a home, the first one's note stands."""
    with _lock_file(home) as lock:
        with _in_turn(lock):
            if ours := system.try_lock(lock, _SERVING):
                (home / NOTE).write_bytes(jsonio.encode({"v": 1, "url": url, "pid": os.getpid()}))
        try:
            yield
        finally:
            if ours:
                (home / NOTE).unlink(missing_ok=True)


def running_at(home: Path) -> str | None:
    """The address of the server that runs on this home, if one does."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        if (home / NOTE).exists():  # else no lock file is made, in what may be no home
            with _lock_file(home) as lock, _in_turn(lock):
                url = str(jsonio.decode((home / NOTE).read_bytes())["url"])
                if not system.try_lock(lock, _SERVING):
                    return url
                system.unlock(lock, _SERVING)
    return None


@contextlib.contextmanager
def _lock_file(home: Path) -> Iterator[int]:
    lock = system.open_lock_file(home / LOCK)
    try:
        yield lock
    finally:
        os.close(lock)


@contextlib.contextmanager
def _in_turn(lock: int) -> Iterator[None]:
    deadline = time.monotonic() + _PATIENCE_S  # a process may be suspended in its turn
    while not (held := system.try_lock(lock, _TESTING)) and time.monotonic() < deadline:
        time.sleep(0.001)
    try:
        yield
    finally:
        if held:
            system.unlock(lock, _TESTING)
