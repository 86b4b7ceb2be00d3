"""A host's doors: the HTTP API, A2A and the console, on one port."""

from agl._base.extras import require

require("server", "The server", "fastapi", "uvicorn", "a2a")

from agl.server.running import Server, serve  # noqa: E402

__all__ = ["Server", "serve"]
