"""Async code, called from plain code in any thread.

Event loops are kept between calls, and with them their open connections.
"""

import asyncio
import atexit
import contextlib
import contextvars
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self, TypeVar

from agl._base.system import after_fork
from agl._base.threads import on_cancel, submit

T = TypeVar("T")

_MAX_IDLE_LOOPS = 8
_WAKE_S = 0.2
_UNWIND_S = 5  # how long an interrupted call gets to clean up

_idle_loops: list[asyncio.AbstractEventLoop] = []
after_fork(_idle_loops.clear)

# Loops whose thread is waiting for the current code: nothing on them can make progress.
blocked_loops = contextvars.ContextVar[tuple[asyncio.AbstractEventLoop, ...]]("blocked", default=())


class Driver:
    """Runs coroutines for plain code, on an event loop that it borrows."""

    def __enter__(self) -> Self:
        try:
            self._loop = _idle_loops.pop()
        except IndexError:
            self._loop = asyncio.new_event_loop()
            _keep_waking(self._loop)
        return self

    def __exit__(self, *_: object) -> None:
        if self._loop.is_running():  # interrupted twice; its thread still has it
            return
        if len(_idle_loops) < _MAX_IDLE_LOOPS:
            _idle_loops.append(self._loop)
        else:
            submit(lambda: lambda: _close(self._loop))

    def run(self, work: Awaitable[T]) -> T:
        """Wait for `work`. On Ctrl-C it is cancelled and gets to clean up first."""
        context = contextvars.copy_context()
        if busy := asyncio._get_running_loop():
            context.run(blocked_loops.set, (*blocked_loops.get(), busy))
        task = self._loop.create_task(_once_awake(work), context=context)

        def cancel() -> None:
            self._loop.call_soon_threadsafe(task.cancel)

        with on_cancel(cancel):
            if busy:
                self._drive_in_thread(task, cancel)
            else:
                self._drive(task)
        return task.result()

    def _drive(self, task: asyncio.Task[Any]) -> None:
        try:
            self._loop.run_until_complete(task)
        except BaseException:
            if task.cancel():
                with contextlib.suppress(BaseException):
                    self._loop.run_until_complete(asyncio.wait_for(task, _UNWIND_S))
            raise

    def _drive_in_thread(self, task: asyncio.Task[Any], cancel: Callable[[], None]) -> None:
        finished = threading.Event()
        raised: list[BaseException] = []

        def job() -> Callable[[], object]:
            try:
                self._drive(task)
            except BaseException as error:
                raised.append(error)
            return finished.set

        submit(job)
        try:
            finished.wait()
        except BaseException:
            cancel()
            finished.wait(_UNWIND_S)
            raise
        if raised:
            raise raised[0]


def _keep_waking(loop: asyncio.AbstractEventLoop) -> None:
    # A Ctrl-C that lands on another thread is acted on only once this one stops sleeping.
    loop.call_later(_WAKE_S, _keep_waking, loop, context=contextvars.Context())


async def _once_awake(work: Awaitable[T]) -> T:
    # A loop that sat idle needs one turn to notice the connections that closed meanwhile.
    try:
        await asyncio.sleep(0)
    except asyncio.CancelledError:
        if isinstance(work, Coroutine):
            work.close()
        raise
    return await work


def run_sync(work: Awaitable[T]) -> T:
    """Wait for `work` from plain code, in any thread, even under a running event loop."""
    with Driver() as driver:
        return driver.run(work)


def is_alone(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether the running task is all that `loop` has to do, so `call_here` would stall nothing."""
    # From 3.14 on, a thread remembers its running task even while its loop is set aside.
    return sys.version_info < (3, 14) and len(asyncio.all_tasks(loop)) == 1


def call_here(loop: asyncio.AbstractEventLoop, fn: Callable[..., T], *args: Any) -> T:
    """Call a plain function on this thread, as if no event loop were running on it."""
    context = contextvars.copy_context()
    context.run(blocked_loops.set, (*blocked_loops.get(), loop))
    asyncio._set_running_loop(None)
    try:
        return context.run(fn, *args)
    finally:
        asyncio._set_running_loop(loop)


def _close(loop: asyncio.AbstractEventLoop) -> None:
    leftovers = asyncio.all_tasks(loop)
    for task in leftovers:
        task.cancel()
    if leftovers:
        loop.run_until_complete(asyncio.wait(leftovers, timeout=_UNWIND_S))
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()


@atexit.register
def _close_idle_loops() -> None:
    while _idle_loops:
        _close(_idle_loops.pop())
