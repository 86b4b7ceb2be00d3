"""The note that a running `agl serve` leaves in its home, so that `agl chat` can find it.

The server holds a lock on a second file. A note without that lock is a dead server's, and its
port may be someone else's by now, who must not be sent the token.
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from agl._base import jsonio, system

NOTE = "server.json"
LOCK = "server.lock"


@contextlib.contextmanager
def announced(home: Path, url: str) -> Iterator[None]:
    """Where a cluster's servers share a home, the first one's note stands."""
    with _lock(home) as ours:
        if ours:
            (home / NOTE).write_bytes(jsonio.encode({"v": 1, "url": url, "pid": os.getpid()}))
        try:
            yield
        finally:
            if ours:
                (home / NOTE).unlink(missing_ok=True)


def running_at(home: Path) -> str | None:
    """The address of the server that runs on this home, if one does."""
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        url = str(jsonio.decode((home / NOTE).read_bytes())["url"])
        with _lock(home) as free:
            return None if free else url
    return None


@contextlib.contextmanager
def _lock(home: Path) -> Iterator[bool]:
    descriptor = system.open_lock_file(home / LOCK)
    try:
        yield system.try_lock(descriptor, 0)
    finally:
        os.close(descriptor)
