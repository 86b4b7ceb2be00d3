"""A real HTTP server on loopback that speaks all three APIs from a script."""

import asyncio
import contextlib
import ssl
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from aiohttp import web

from agl._base import jsonio
from agl.llms.client import LLM
from agl.testing import wire
from agl.testing.model import Script

_APIS = {"completions": "chat", "responses": "responses", "messages": "anthropic"}


@dataclass(frozen=True)
class Raw:
    """A scripted response, sent exactly as given: an error, a recording, a stream that dies.

    Args:
        body: Bytes, text or a JSON dict. Any other iterable is a stream of byte strings, in
            which a number is a pause of that many seconds.
        then: After a stream: end it properly, drop the connection, or go silent.
    """

    body: bytes | str | Mapping[str, Any] | Iterable[bytes | float] = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    then: Literal["end", "drop", "hang"] = "end"


@dataclass(frozen=True)
class Request:
    """A request that the server got. `connection` tells which ones shared a socket."""

    path: str
    headers: Mapping[str, str]
    json: Any
    connection: int


class ScriptedServer:
    """Serves `replies` in order, in whichever API and mode each request asks for.

    A reply is anything that `ScriptedLLM` takes, or a `Raw`. A function is given the `Request`.
    Use it in a `with` block.

    Attributes:
        url: The base URL, for `LLM(base_url=)` or `AGL_BASE_URL`.
        requests: Every `Request` so far.
    """

    def __init__(self, *replies: Any, tls: ssl.SSLContext | None = None) -> None:
        self.url = ""
        self.requests: list[Request] = []
        self._script = Script(replies)
        self._tls = tls

    def llm(self, model: str = "scripted", **options: Any) -> LLM:
        """A real client of this server, with a price of $1 a million tokens."""
        usual: dict[str, Any] = {"base_url": self.url, "api_key": "scripted", "price": (1, 1)}
        return LLM(model, **usual | options)

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self) -> None:
        app = web.Application(client_max_size=2**28)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=self._tls, backlog=1024).start()
        self.url = (
            f"{'https' if self._tls else 'http'}://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        )

    async def _stop(self) -> None:
        await self._runner.cleanup()
        handlers = asyncio.all_tasks() - {asyncio.current_task()}
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers, return_exceptions=True)

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        body = await http.read()
        peer = http.transport.get_extra_info("peername")[1] if http.transport else 0
        request = Request(http.path_qs, http.headers, jsonio.decode(body or b"{}"), peer)
        self.requests.append(request)
        try:
            entry = await self._script.next(request)
            raw = (
                entry
                if isinstance(entry, Raw)
                else self._render(entry, http.path, request, len(body))
            )
        except Exception as error:
            raw = Raw({"error": {"message": str(error)}}, getattr(error, "status", None) or 400)
        return await _send(http, raw)

    def _render(self, entry: Any, path: str, request: Request, size: int) -> Raw:
        if (api := _APIS.get(path.rpartition("/")[2])) is None:
            return Raw({"error": {"message": f"no route {path}"}}, 404)
        reply, model = self._script.reply(entry, size), request.json.get("model", "")
        if request.json.get("stream"):
            return Raw(wire.streamed(api, reply, model))
        return Raw(wire.plain(api, reply, model))


async def _send(http: web.Request, raw: Raw) -> web.StreamResponse:
    if isinstance(raw.body, bytes | str | Mapping):
        body = jsonio.encode(raw.body) if isinstance(raw.body, Mapping) else raw.body
        headers = {"Content-Type": "application/json", **raw.headers}
        return web.Response(body=body, status=raw.status, headers=headers)
    headers = {"Content-Type": "text/event-stream", **raw.headers}
    response = web.StreamResponse(status=raw.status, headers=headers)
    with contextlib.suppress(ConnectionError):
        await response.prepare(http)
        for piece in raw.body:
            await (response.write(piece) if isinstance(piece, bytes) else asyncio.sleep(piece))
        if raw.then == "hang":
            await asyncio.Future()
        elif raw.then == "drop" and http.transport:
            http.transport.close()
    return response
