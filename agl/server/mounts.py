"""Host plugins' routers. They come after the server's own routes, and follow each reload."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from fastapi import FastAPI
from fastapi.routing import iter_route_contexts
from starlette.types import Receive, Scope, Send

from agl.host import Host, Unavailable

log = logging.getLogger("agl.server")


class WithPlugins:
    """`app`, with the routers that `host` has at the time of each request."""

    def __init__(self, app: FastAPI, host: Host) -> None:
        self._app, self._host = app, host
        self._own_routes = len(app.router.routes)
        self._mounted: list[Any] = []

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with contextlib.suppress(Unavailable):  # the route will say so
            self._follow(self._host.routers)
        await self._app(scope, receive, send)

    def _follow(self, routers: list[Any]) -> None:
        if list(map(id, routers)) == list(map(id, self._mounted)):
            return
        app, self._mounted = self._app, list(routers)
        del app.router.routes[self._own_routes :]
        app.openapi_schema = None
        for entry in routers:
            try:
                app.include_router(
                    entry.router, prefix=entry.prefix, tags=[f"Plugin: {entry.plugin_id}"]
                )
            except Exception:
                log.exception("The routes of the plugin %r cannot be served.", entry.plugin_id)


def routes_of(router: Any) -> Iterator[tuple[str, str]]:
    """Each method and path of a router, and of the routers in it."""
    for route in iter_route_contexts(router.routes):
        for method in sorted(route.methods or ()):
            yield method, route.path or ""
