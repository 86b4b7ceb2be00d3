"""HTTP connections: one pool for each event loop, and the environment's proxy and CA settings."""

import asyncio
import functools
import os
import ssl
import urllib.request
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

import aiohttp
from yarl import URL

from agl._base.system import after_fork
from agl.errors import ConfigError
from agl.llms.endpoint import Endpoint

_CONNECT_TIMEOUT_S = 15
_CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_DIR")

_Pool = tuple[aiohttp.ClientSession, AsyncGenerator[None]]
_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}
_inherited: list[dict[asyncio.AbstractEventLoop, _Pool]] = []


async def session() -> aiohttp.ClientSession:
    """The running event loop's pool."""
    loop = asyncio.get_running_loop()
    if (pool := _pools.get(loop)) is None:
        for closed in [other for other in list(_pools) if other.is_closed()]:
            _pools.pop(closed, None)
        client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_TIMEOUT_S),
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        pool = _pools[loop] = client, _close_with_loop(loop, client)
        await anext(pool[1])
    return pool[0]


async def _close_with_loop(
    loop: asyncio.AbstractEventLoop, client: aiohttp.ClientSession
) -> AsyncGenerator[None]:
    # A loop has no hook for its end, but it does finish its open generators then.
    try:
        yield
    finally:
        _pools.pop(loop, None)
        await client.close()


def _abandon_pools() -> None:
    # A forked child shares these sockets with its parent, so it may neither use nor close them.
    _inherited.append(dict(_pools))
    _pools.clear()


after_fork(_abandon_pools)


def request_options(endpoint: Endpoint, headers: dict[str, str]) -> dict[str, Any]:
    """What is the same in every request to `endpoint`, worked out once."""
    sent = {"Content-Type": "application/json", "User-Agent": "agl"} | endpoint.headers | headers
    # A redirect would carry the key to wherever it points.
    options = {"url": URL(endpoint.url), "headers": sent, "allow_redirects": False}
    if not endpoint.embedded and (proxy := _proxy_for(endpoint)):
        options["proxy"] = proxy
    authorities = tuple(os.environ.get(name, "") for name in _CA_VARIABLES)
    if endpoint.parts.scheme == "https" and any(authorities):
        options["ssl"] = _trusting(authorities)
    return options


def _proxy_for(endpoint: Endpoint) -> URL | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(endpoint.parts.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(endpoint.place):
        return None
    url = URL(proxy if "://" in proxy else f"http://{proxy}")
    if url.scheme not in ("http", "https"):
        raise ConfigError(
            f"A {url.scheme} proxy is not supported. Set HTTPS_PROXY to an http:// proxy, "
            f"or add {endpoint.parts.hostname} to NO_PROXY."
        )
    return url


@functools.lru_cache(maxsize=4)
def _trusting(authorities: tuple[str, ...]) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    for path, name in dict(zip(authorities, _CA_VARIABLES, strict=True)).items():
        try:
            if path and name != "SSL_CERT_DIR":  # which OpenSSL reads by itself
                context.load_verify_locations(
                    **{"capath" if Path(path).is_dir() else "cafile": path}
                )
        except OSError as error:
            raise ConfigError(f"{name} names {path}, which cannot be loaded: {error}") from error
    return context
