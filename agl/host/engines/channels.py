"""Messages within one process: from any thread, to listeners on the host's event loop."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import Any

from agl.host.engines import Listener, Message


class Channels:
    def __init__(self) -> None:
        self._listeners: dict[str, tuple[Listener, ...]] = {}
        self._listening = threading.Lock()

    async def open(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()

    async def close(self) -> None:
        """Nothing is in transit."""

    def publish(self, channel: str, message: Message) -> None:
        for listener in self._listeners.get(channel, ()):
            self._on_loop(listener, message)

    def listen(self, channel: str, listener: Listener) -> Callable[[], None]:
        def stop() -> None:
            with self._listening:
                others = tuple(f for f in self._listeners.pop(channel, ()) if f is not listener)
                if others:
                    self._listeners[channel] = others

        with self._listening:
            self._listeners[channel] = (*self._listeners.get(channel, ()), listener)
        return stop

    def _on_loop(self, call: Callable[..., None], *args: Any) -> None:
        if threading.get_ident() == self._thread:
            call(*args)
        else:
            with contextlib.suppress(RuntimeError):  # the loop has closed; the store remembers
                self._loop.call_soon_threadsafe(call, *args)
