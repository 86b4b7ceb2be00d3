"""Plain functions, called from async code without stalling the event loop.

Workers are daemons and their number is not capped: a function that hangs can neither starve
other runs nor hold up the exit.
"""

import asyncio
import contextlib
import contextvars
import inspect
import queue
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from agl._base.system import after_fork

T = TypeVar("T")
_Job = Callable[[], Callable[[], object]]  # does the work, and returns how to report it

_WORKER_IDLE_S = 30
_MOMENT_S = 0.001
_CALLS_TO_SKIP = 20

_idle_workers: list[queue.SimpleQueue[_Job]] = []
after_fork(_idle_workers.clear)


class _Cancellation:
    __slots__ = ("callbacks", "happened")

    def __init__(self) -> None:
        self.callbacks: list[Callable[[], object]] = []
        self.happened = False

    def cancel(self) -> None:
        self.happened = True
        for callback in tuple(self.callbacks):
            callback()


_cancellation = contextvars.ContextVar[_Cancellation | None]("cancellation", default=None)


@contextlib.contextmanager
def on_cancel(callback: Callable[[], object]) -> Iterator[None]:
    """In a plain tool or node: call `callback` if the run stops waiting for this block.

    A thread cannot be interrupted, so this is how it learns of a cancel, a Ctrl-C or a
    time-out. The callback comes from another thread.
    """
    scope = _cancellation.get() or _Cancellation()
    scope.callbacks.append(callback)
    try:
        if scope.happened:
            callback()
        yield
    finally:
        scope.callbacks.remove(callback)


def submit(job: _Job) -> None:
    """Give `job` to an idle worker, or to a new one."""
    try:
        inbox = _idle_workers.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="agl-worker", daemon=True).start()
    inbox.put(job)


def _work(inbox: queue.SimpleQueue[_Job]) -> None:
    while True:
        try:
            report = inbox.get(timeout=_WORKER_IDLE_S)()
        except queue.Empty:
            with contextlib.suppress(ValueError):  # just picked for a job, so stay
                _idle_workers.remove(inbox)
                return
            continue
        _idle_workers.append(inbox)  # before the report, so that the caller's next job finds us
        with contextlib.suppress(RuntimeError):  # an idle worker must not die
            report()
        del report


def settle(future: asyncio.Future[Any], value: Any = None) -> None:
    """Give `future` its result, unless it has one or was cancelled."""
    if not future.done():
        future.set_result(value)


class _Handoff(_Cancellation):
    """A call on its way through a worker, and its outcome on the way back."""

    __slots__ = ("_call", "finished", "future", "outcome")

    def __init__(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.outcome: tuple[Any, BaseException | None] | None = None
        self.future: asyncio.Future[None] | None = None
        self.finished = threading.Lock()
        self.finished.acquire()
        self._call = contextvars.copy_context(), fn, args, kwargs

    def job(self) -> Callable[[], object]:
        context, fn, args, kwargs = self._call
        del self._call  # the context will refer to us, and a cycle would outlive the call
        context.run(_cancellation.set, self)
        try:
            self.outcome = context.run(fn, *args, **kwargs), None
        except BaseException as error:
            self.outcome = None, error
        return self._report

    def _report(self) -> None:
        if future := self.future:
            with contextlib.suppress(RuntimeError):  # the caller's loop has closed
                future.get_loop().call_soon_threadsafe(settle, future)
        self.finished.release()

    async def wait(self, *, yields: bool) -> None:
        self.future = future = asyncio.get_running_loop().create_future()
        if self.outcome is None:  # read after `future` is set, as the worker may be reporting
            await future
        elif yields:
            await asyncio.sleep(0)

    def result(self) -> Any:
        assert self.outcome is not None
        (value, error), self.outcome = self.outcome, None
        if error is not None:
            raise error
        return value


async def in_thread(fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Run a plain function in a worker thread, with the caller's context variables."""
    handoff = _Handoff(fn, args, kwargs)
    submit(handoff.job)
    try:
        await handoff.wait(yields=True)
    except asyncio.CancelledError:
        handoff.cancel()
        raise
    return handoff.result()  # type: ignore[no-any-return]


class _Batch(deque[_Handoff]):
    """Calls that have not begun, and that one worker takes in turn."""

    def job(self) -> Callable[[], object]:
        while handoff := self._take():
            report = handoff.job()
            report()
        return lambda: None

    def scatter(self) -> None:
        while handoff := self._take():
            submit(handoff.job)

    def _take(self) -> _Handoff | None:
        try:
            return self.popleft()
        except IndexError:
            return None


class Threaded:
    """`in_thread` for a function that is called often and may be quick.

    Waking a thread costs more than a quick function does. So the event loop waits a moment for
    the result, and the calls that a busy loop makes in one turn go to a worker together. When a
    call outlasts that moment, those behind it get workers of their own, as do the next few.
    """

    __slots__ = ("_calls_to_skip", "_gathering")

    def __init__(self) -> None:
        self._calls_to_skip = 0
        self._gathering: dict[asyncio.AbstractEventLoop, _Batch] = {}

    async def call(
        self, fn: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any], *, at_once: bool
    ) -> T:
        """`at_once` waits for no others. A crash would leave a whole batch's outcomes unknown."""
        handoff = _Handoff(fn, args, kwargs)
        try:
            if self._calls_to_skip > 0:
                self._calls_to_skip -= 1
                submit(handoff.job)
                await handoff.wait(yields=False)
            elif not await self._ends_in_a_moment(handoff, at_once):
                self._calls_to_skip = _CALLS_TO_SKIP
                await handoff.wait(yields=False)
        except (asyncio.CancelledError, KeyboardInterrupt):
            handoff.cancel()
            raise
        return handoff.result()  # type: ignore[no-any-return]

    async def _ends_in_a_moment(self, handoff: _Handoff, at_once: bool) -> bool:
        loop = asyncio.get_running_loop()
        if at_once or not getattr(loop, "_ready", None):  # no other task is known to be due
            submit(handoff.job)
            return handoff.finished.acquire(True, _MOMENT_S)
        batch = self._gathering.setdefault(loop, _Batch())
        batch.append(handoff)
        try:
            await asyncio.sleep(0)
        except BaseException:
            with contextlib.suppress(ValueError):  # it has begun
                batch.remove(handoff)
            raise
        finally:
            if self._gathering.get(loop) is batch:
                submit(self._gathering.pop(loop).job)
        if handoff.finished.acquire(True, 0 if self._calls_to_skip > 0 else _MOMENT_S):
            return True
        batch.scatter()
        return False


def is_async(fn: Callable[..., Any]) -> bool:
    """Whether calling `fn`, a function or an object, makes a coroutine."""
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


async def call_off_loop(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call someone else's function, plain or async, without stalling the event loop."""
    value = fn(*args, **kwargs) if is_async(fn) else await in_thread(fn, *args, **kwargs)
    return await value if inspect.isawaitable(value) else value


async def together(jobs: Iterable[Awaitable[object]]) -> None:
    """Run `jobs` at once. All finish, so no work is lost; then the first failure is raised."""
    for outcome in await asyncio.gather(*jobs, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
