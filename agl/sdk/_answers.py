"""How the SDK answers when there is no host, the input is bad, or the store is down."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from agl.errors import AglError
from agl.host.current import current_host, running_hosts
from agl.host.errors import Unavailable
from agl.host.registry import current_registry
from agl.host.runtime import Runtime

log = logging.getLogger("agl.sdk")

T = TypeVar("T")
Reply = dict[str, Any]


def runtime() -> Runtime:
    """The current host's. Raises `Unavailable` if there is none."""
    if (host := current_host()) is not None:
        return host._runtime
    if len(running_hosts) > 1:
        raise Unavailable("Several hosts are running. Choose one: `with host.use(): ...`.")
    raise Unavailable("No host is running. Call this inside `async with Host(...)`.")


def reply(work: Callable[[Runtime], Reply], **blank: Any) -> Reply:
    """What `work` returns, with `ok=True`; or `blank`, with `ok=False` and the reason."""
    try:
        return {"ok": True, **work(runtime())}
    except AglError as error:
        if registry := current_registry.get():  # `register()` has nobody to pass the reply to
            log.warning("A call by the plugin %r was refused: %s", registry.plugin_id, error)
        return {"ok": False, **blank, "message": str(error)}


def if_load_fails(undo: Callable[[], object]) -> None:
    """In `register()`: take back what was just stored, should it go on to raise."""
    if registry := current_registry.get():
        registry._if_load_fails(undo)


async def areply(work: Callable[[Runtime], Reply], **blank: Any) -> Reply:
    """`reply`, off the event loop if the store is remote."""
    if (host := current_host()) is None:
        return reply(work, **blank)
    return await host._runtime.store.db.run(reply, work, **blank)


def value(function: str, work: Callable[[Runtime], T], default: T) -> T:
    """What `work` returns; or `default`, with the reason in the log."""
    try:
        return work(runtime())
    except Unavailable:
        return default
    except AglError as error:
        log.warning("%s did nothing: %s", function, error)
        return default
