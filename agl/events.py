"""The one stream of events that traces, consoles, tracers and `stream()` all read.

A streamed run waits for its reader before each model call and each tool. So a slow reader
costs little memory, and one that leaves on seeing a call keeps that call from running.
"""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from agl._base.driver import Driver
from agl._base.threads import settle

if TYPE_CHECKING:
    from agl.run import Run

__all__ = ["Event"]


class Event(msgspec.Struct, eq=False):
    """Something that happened in a run. The fields in `data` also read as attributes.

    Attributes:
        kind: `text`, `reset`, `result`, or one of the trace's kinds.
        data: The fields of a trace line, uncut.
        source: The run that it happened in, which may be a child of the one being watched.
    """

    kind: str
    data: dict[str, Any]
    source: "Run"
    text: str = ""  # of a `text` event only, so that joining every event's text is harmless
    _seen_by: tuple[object, ...] = ()

    def __getattr__(self, name: str) -> Any:
        try:
            return self.data[name]
        except KeyError:
            raise AttributeError(f"A {self.kind!r} event has no {name!r}.") from None

    def __repr__(self) -> str:
        return f"Event({self.kind!r}, {self.text or self.data!r})"

    def _first_seen_by(self, destination: object) -> bool:
        """False from the second time on: two plugins with one destination write once."""
        if destination in self._seen_by:
            return False
        self._seen_by += (destination,)
        return True


Start = Callable[["Channel"], Awaitable[Any]]  # begins a run, and returns its result


class Channel:
    """Carries a run's events to the reader of its stream. It is a plugin of that run."""

    def __init__(self) -> None:
        self._events: deque[Event] = deque()
        self._loop = asyncio.get_running_loop()
        self._reader: asyncio.Future[None] | None = None  # set while it waits for more
        self._thread = 0
        self._caught_up = asyncio.Event()

    def on_trace(self, event: Event) -> None:
        self.add((event,))

    def add(self, events: Sequence[Event]) -> None:
        self._events += events
        if self._reader is not None:
            self._wake()

    async def caught_up(self) -> None:
        """Wait until the reader has dealt with every event so far."""
        if self._events or self._reader is None:
            self._caught_up.clear()
            await self._caught_up.wait()

    def _wake(self, _: object = None) -> None:
        reader, self._reader = self._reader, None
        if reader is None:
            return
        if threading.get_ident() == self._thread:
            settle(reader)
        else:
            self._loop.call_soon_threadsafe(settle, reader)

    async def _wait(self) -> None:
        self._thread = threading.get_ident()
        reader = self._reader = self._loop.create_future()
        if not self._events:  # checked after `_reader` is set, as another thread may be adding
            self._caught_up.set()
            await reader


async def _batches(start: Start) -> AsyncGenerator[deque[Event]]:
    channel = Channel()
    task = asyncio.ensure_future(start(channel))
    task.add_done_callback(channel._wake)
    try:
        while not task.done():
            await channel._wait()
            yield channel._events
        result = task.result()
        channel._events.append(
            Event("result", {"run": result.run.id, "result": result}, result.run)
        )
        yield channel._events
    finally:
        if task.cancel():
            await asyncio.wait([task])


async def astream(start: Start) -> AsyncGenerator[Event]:
    """A run's events, ending with its result. Closing the generator cancels the run."""
    async with contextlib.aclosing(_batches(start)) as batches:
        async for batch in batches:
            while batch:
                yield batch.popleft()


def stream(start: Start) -> Generator[Event]:
    """`astream` for plain code."""
    with Driver() as driver:
        batches = _batches(start)
        try:
            while (batch := driver.run(anext(batches, None))) is not None:
                while batch:
                    yield batch.popleft()
        finally:
            driver.run(batches.aclose())
