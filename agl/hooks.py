"""Plugins: objects whose methods are called at named points of a run.

A plain hook runs inline, holding its plugin's lock, so the plugin sees one event at a time
even from many threads. A run that starts inside a hook does not inherit that hook's plugin.
"""

import contextvars
import enum
import functools
import inspect
import threading
import warnings
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, Final, TypeVar

from agl._base.driver import run_sync
from agl.errors import ConfigError

__all__ = ["DEFER", "Plugins"]

HOOKS = (
    *("system_prompt", "provide_tools", "on_run_start", "on_run_end"),
    *("on_llm_request", "around_llm_call", "on_llm_response", "recover"),
    *("on_tool_call", "transform_result", "on_tool_result", "on_evaluate", "review_answer"),
    *("on_graph_start", "on_graph_end", "on_node_start", "on_node_end", "on_route", "on_event"),
    "on_trace",
)
_NESTED_LOCK_WAIT_S = 5
F = TypeVar("F", bound=Callable[..., Any])


class Defer(enum.Enum):
    DEFER = "DEFER"

    def __bool__(self) -> bool:
        return False  # code that only knows yes and no must not read it as yes


DEFER: Final = Defer.DEFER
"""An approval's answer that means "ask a person later": the run pauses."""


class Deferred(Exception):
    """Raised by an approval's `on_tool_call` to leave the decision for later."""


def lock_free(method: F) -> F:
    """Marks a hook of ours that is safe in any thread and starts no run, so is called bare."""
    method._lock_free = True  # type: ignore[attr-defined]
    return method


class Plugins:
    """An ordered set of plugins. `a + b` has those of both."""

    def __init__(self, *plugins: object) -> None:
        self.items: list[Any] = list(_flatten(plugins))
        self._table = Hooks(map(_seat_of, self.items))

    def emit(self, hook: str, *args: Any) -> None:
        """Call `hook` on each plugin that has it."""
        for plugin in self.items:
            if (fn := getattr(plugin, hook, None)) and inspect.isawaitable(value := fn(*args)):
                run_sync(value)

    def system_prompt(self, run: Any) -> str:
        """What the plugins add to the system prompt."""
        return run_sync(self._hooks().system_prompt(run))

    def __add__(self, other: object) -> "Plugins":
        return Plugins(self, other)

    def __radd__(self, other: object) -> "Plugins":
        return Plugins(other, self)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    def __repr__(self) -> str:
        return f"Plugins({', '.join(type(item).__name__ for item in self.items)})"

    def _hooks(self) -> "Hooks":
        if list(map(id, self.items)) != [id(seat.plugin) for seat in self._table.seats]:
            self._table = Hooks(map(_seat_of, self.items))
        return self._table


def _flatten(plugins: Iterable[object]) -> Iterator[object]:
    for item in plugins:
        if isinstance(item, Plugins | list | tuple):
            yield from _flatten(item)
        elif inspect.isclass(item) or inspect.isroutine(item):
            raise ConfigError(f"A plugin is an object with hooks. Did you mean {item.__name__}()?")
        elif item is not None:
            yield item


class _Seat:
    """One plugin and its lock, shared by every run that has the plugin."""

    def __init__(self, plugin: object) -> None:
        self.plugin = plugin
        self.lock = threading.RLock()
        found = ((name, getattr(plugin, name, None)) for name in HOOKS)
        self.methods = {name: method for name, method in found if callable(method)}
        for name in ("on_trace", "around_llm_call"):
            if inspect.iscoroutinefunction(self.methods.get(name)):
                raise ConfigError(f"{type(plugin).__name__}.{name} cannot be a coroutine function.")
        for typo, hook in _near_misses(type(plugin)):  # type: ignore[arg-type]
            message = f"{type(plugin).__name__}.{typo} is never called. Did you mean {hook}?"
            warnings.warn(message, stacklevel=5)


_seats = weakref.WeakValueDictionary[int, _Seat]()
_inside = contextvars.ContextVar[tuple[_Seat, ...]]("inside_hooks_of", default=())


def _seat_of(plugin: object) -> _Seat:
    return _seats.get(id(plugin)) or _seats.setdefault(id(plugin), _Seat(plugin))


@functools.lru_cache(maxsize=256)
def _near_misses(kind: type) -> list[tuple[str, str]]:
    names = {
        name
        for base in kind.__mro__
        if not base.__module__.startswith(("agl.", "builtins"))
        for name, value in vars(base).items()
        if callable(value) and not name.startswith("_") and name not in HOOKS
    }
    if not names:
        return []
    from difflib import get_close_matches

    matches = ((name, get_close_matches(name.lower(), HOOKS, 1, 0.8)) for name in sorted(names))
    return [(name, close[0]) for name, close in matches if close]


class Hook:
    """One plugin's method for one hook."""

    __slots__ = ("_method", "_seat", "approves", "bare", "plugin")

    def __init__(self, seat: _Seat, method: Callable[..., Any]) -> None:
        self._seat, self._method, self.plugin = seat, method, seat.plugin
        self.approves = getattr(seat.plugin, "_approves", False) is True  # see `Approval`
        self.bare = method if getattr(method, "_lock_free", False) else None

    def begin(self, *args: Any) -> Any:
        """Call the method. An async one's coroutine comes back, to be given to `finish`."""
        seat, inside = self._seat, _inside.get()
        # Inside another hook, the lock's holder may be waiting for us, so never wait for good.
        wait_s = -1 if not inside else 0 if seat in inside else _NESTED_LOCK_WAIT_S
        locked = seat.lock.acquire(True, wait_s)
        token = _inside.set((*inside, seat))
        try:
            return self._method(*args)
        finally:
            _inside.reset(token)
            if locked:
                seat.lock.release()

    async def finish(self, pending: Awaitable[Any]) -> Any:
        token = _inside.set((*_inside.get(), self._seat))
        try:
            return await pending
        finally:
            _inside.reset(token)

    async def __call__(self, *args: Any) -> Any:
        value = (self.bare or self.begin)(*args)
        if value is not None and inspect.isawaitable(value):
            return await self.finish(value)
        return value


class Hooks:
    """The hooks of one run, by name. Each plugin appears once, a parent's before a child's."""

    def __init__(self, seats: Iterable[_Seat] = ()) -> None:
        self.seats = tuple(dict.fromkeys(seats))
        self.named: dict[str, list[Hook]] = {name: [] for name in HOOKS}
        for seat in self.seats:
            for name, method in seat.methods.items():
                self.named[name].append(Hook(seat, method))

    def inherited(self) -> "Hooks":
        """What a run that starts here and now gets from this one."""
        inside = _inside.get()
        return Hooks(seat for seat in self.seats if seat not in inside) if inside else self

    def __add__(self, other: "Hooks") -> "Hooks":
        if self.seats and other.seats:
            return Hooks(self.seats + other.seats)
        return self if self.seats else other

    def has(self, plugin: object) -> bool:
        return any(seat.plugin is plugin for seat in self.seats)

    async def fire(self, name: str, *args: Any) -> None:
        for hook in self.named[name]:
            await hook(*args)

    async def fire_all(self, name: str, *args: Any) -> None:
        """For endings: every plugin gets to clean up, then the first failure is raised."""
        failures = []
        for hook in self.named[name]:
            try:
                await hook(*args)
            except Exception as error:
                failures.append(error)
        if failures:
            raise failures[0]

    async def system_prompt(self, run: Any) -> str:
        texts = [await hook(run) for hook in self.named["system_prompt"]]
        return "\n\n".join(dict.fromkeys(filter(None, texts)))
