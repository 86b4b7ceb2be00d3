"""Crossing between plain and async code, in both directions.

Workers are daemons and their number is not capped: a function that hangs can neither starve
other runs nor hold up the exit. Event loops are kept between plain calls, and with them their
open connections.
"""

import asyncio
import atexit
import contextlib
import contextvars
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from typing import Any, Self, TypeVar

from agl._base.system import after_fork

T = TypeVar("T")
_Job = Callable[[], Callable[[], object]]  # does the work, and returns how to report it

_WORKER_IDLE_S = 30
_MOMENT_S = 0.001
_CALLS_TO_SKIP = 20
_MAX_IDLE_LOOPS = 8
_WAKE_S = 0.2
_UNWIND_S = 5  # how long an interrupted call gets to clean up

_idle_workers: list[queue.SimpleQueue[_Job]] = []
_idle_loops: list[asyncio.AbstractEventLoop] = []
after_fork(_idle_workers.clear)
after_fork(_idle_loops.clear)

# Loops whose thread is waiting for the current code: nothing on them can make progress.
blocked_loops = contextvars.ContextVar[tuple[asyncio.AbstractEventLoop, ...]]("blocked", default=())


class _Cancellation:
    __slots__ = ("callbacks", "happened")

    def __init__(self) -> None:
        self.callbacks: list[Callable[[], object]] = []
        self.happened = False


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


def _submit(job: _Job) -> None:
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
        with contextlib.suppress(RuntimeError):  # the caller's loop has closed
            report()
        del report


def settle(future: asyncio.Future[Any], value: Any = None) -> None:
    """Give `future` its result, unless it has one or was cancelled."""
    if not future.done():
        future.set_result(value)


class _Handoff(_Cancellation):
    """A call on its way through a worker, and its outcome on the way back."""

    __slots__ = ("finished", "future", "outcome")

    def __init__(self, fn: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.outcome: tuple[Any, BaseException | None] | None = None
        self.future: asyncio.Future[None] | None = None
        self.finished = threading.Lock()
        self.finished.acquire()
        context = contextvars.copy_context()
        context.run(_cancellation.set, self)

        def job() -> Callable[[], object]:
            try:
                self.outcome = context.run(fn, *args, **kwargs), None
            except BaseException as error:
                self.outcome = None, error
            return self._report

        _submit(job)

    def _report(self) -> None:
        if future := self.future:
            future.get_loop().call_soon_threadsafe(settle, future)
        self.finished.release()

    async def wait(self, *, yields: bool) -> None:
        self.future = future = asyncio.get_running_loop().create_future()
        try:
            if self.outcome is None:  # read after `future` is set, as the worker may be reporting
                await future
            elif yields:
                await asyncio.sleep(0)
        except asyncio.CancelledError:
            self.happened = True
            for callback in tuple(self.callbacks):
                callback()
            raise

    def result(self) -> Any:
        assert self.outcome is not None
        (value, error), self.outcome = self.outcome, None
        if error is not None:
            raise error
        return value


async def in_thread(fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Run a plain function in a worker thread, with the caller's context variables."""
    handoff = _Handoff(fn, args, kwargs)
    await handoff.wait(yields=True)
    return handoff.result()  # type: ignore[no-any-return]


class Threaded:
    """`in_thread` for a function that is called often and may be quick.

    Waking the event loop costs more than a quick function does, so the loop waits a moment for
    the result. It stops doing so for a while each time that the function takes longer.
    """

    __slots__ = ("_calls_to_skip",)

    def __init__(self) -> None:
        self._calls_to_skip = 0

    async def call(self, fn: Callable[..., T], args: Sequence[Any], kwargs: dict[str, Any]) -> T:
        handoff = _Handoff(fn, args, kwargs)
        if self._calls_to_skip:
            self._calls_to_skip -= 1
            await handoff.wait(yields=False)
        elif not handoff.finished.acquire(True, _MOMENT_S):
            self._calls_to_skip = _CALLS_TO_SKIP
            await handoff.wait(yields=False)
        return handoff.result()  # type: ignore[no-any-return]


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
            _submit(lambda: lambda: _close(self._loop))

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

        _submit(job)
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
