"""Calling a graph's own functions: nodes and routers, plain or async."""

import asyncio
import inspect
from typing import Any

from agl._base.driver import call_here, is_alone
from agl._base.threads import Threaded, is_async
from agl.errors import GraphError
from agl.run import Run

CALLER_WAITS = object()  # in a run's scratch: it was started by `Graph.run`, from plain code
_CALLS_PER_YIELD = 32


class Caller:
    """A plain function goes to a thread, unless the caller's own has nothing else to do.

    Only a cancel of the run, or Ctrl-C, gets past the graph. `who` begins any other message.
    """

    def __init__(self, fn: Any, who: str, *, timed: bool = False) -> None:
        self._fn, self._who, self._timed = fn, who, timed
        self._thread = None if is_async(fn) else Threaded()
        self._calls = 0

    async def __call__(self, run: Run, *args: Any) -> Any:
        self._calls += 1
        if not self._calls % _CALLS_PER_YIELD:  # quick calls never wait, so let others in
            await asyncio.sleep(0)
        try:
            if self._thread is None:
                value = self._fn(*args)
            elif not self._timed and (loop := _idle_loop(run)):
                value = call_here(loop, self._fn, *args)
            else:
                value = await self._thread.call(self._fn, args, {}, at_once=bool(run._tape))
            return await value if type(value) is not dict and inspect.isawaitable(value) else value
        except SystemExit as error:
            raise GraphError(f"{self._who} called exit({error.code!r}).") from error
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            message = f"{self._who} was waiting for something that was cancelled."
            raise GraphError(message) from error


def _idle_loop(run: Run) -> asyncio.AbstractEventLoop | None:
    # An async `on_event` hook needs the loop while the node runs.
    if CALLER_WAITS in run._scratch and not run._hooks.named["on_event"]:
        loop = asyncio.get_running_loop()
        return loop if is_alone(loop) else None
    return None
