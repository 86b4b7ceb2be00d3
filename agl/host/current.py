"""Which host, and which turn, the calling code belongs to."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from agl.run import current_run, current_site

if TYPE_CHECKING:
    from agl.host.host import Host
    from agl.host.kit import Kit

T = TypeVar("T")


@dataclass(slots=True)
class TurnScope:
    """The turn in progress. Subagents and tools share their turn's."""

    host: "Host"
    id: str
    session_id: str
    incognito: bool
    model: str | None
    kit: "Kit"
    active_at: float
    attempt: int  # only the latest attempt at a turn may write
    stop_reason: str = ""
    holds: str | None = None  # the queue that waits for it, until it ends

    def state(self) -> dict[str, Any]:
        """What a tool's `InjectedState` parameter is given."""
        return {"session_id": self.session_id, "incognito": self.incognito}


running_hosts: list["Host"] = []
host_in_use: ContextVar["Host | None"] = ContextVar("agl_host", default=None)
current_turn: ContextVar[TurnScope | None] = ContextVar("agl_turn", default=None)
off_the_record: ContextVar[bool] = ContextVar("agl_incognito", default=False)


def current_host() -> "Host | None":
    """The host that called this code or is in use, else the only one that runs."""
    if host := host_in_use.get():
        return host if host in running_hosts else None
    hosts = running_hosts[:]
    return hosts[0] if len(hosts) == 1 else None


def is_incognito() -> bool:
    """Whether this code runs under an incognito turn, or for an event or a goal of one."""
    return off_the_record.get()


def call_key() -> str:
    """Names the tool call in progress, and is the same in every resume. Empty outside one."""
    run, site = current_run.get(), current_site.get()
    if run is None or site is None:
        return ""
    return hashlib.sha256(f"{run.id}\n{site.key}\n{site.call_id}".encode()).hexdigest()[:12]


@contextmanager
def bound(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give a context variable a value for one block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
