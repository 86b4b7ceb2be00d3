"""The kinds of node. Each turns the state into an `Outcome`, with retries and a time-out."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote

from agl._base import jsonio
from agl._base.messages import Task
from agl._base.threads import call_off_loop, together
from agl.errors import BudgetExceeded, GraphError, JournalError
from agl.graph.state import EMIT, State, as_stored, updates_from
from agl.run import Paused, Result, Run, Site, current_site
from agl.runner import error_text, raise_if_stopped

T = TypeVar("T")
_FIRST_BACKOFF_S = 0.1
_MAX_BACKOFF_S = 10.0


@dataclass(slots=True)
class Outcome:
    writes: list[State]  # more than one only for a graph, whose writes each meet our reducers
    passed: bool = True


@dataclass(frozen=True, slots=True)
class LoopNode:
    """A loop as a node; see `Loop.as_node`."""

    arun: Callable[..., Awaitable[Result]]
    task: str | Callable[[State], Task]
    out: str

    async def outcome(self, node: str, state: State) -> Outcome:
        task = self._task(node, state)
        result = await self.arun(task, state={k: v for k, v in state.items() if k != EMIT})
        stop_with(result.run)
        summary = {"id": result.run.id, "status": result.status, "usage": result.run.usage()}
        return Outcome([{self.out: result.answer, f"{self.out}_run": summary}], result.passed)

    def _task(self, node: str, state: State) -> Task:
        if callable(self.task):
            return self.task(state)
        try:
            return self.task.format_map(state)
        except (KeyError, IndexError, ValueError) as error:
            keys = ", ".join(sorted(str(key) for key in state if key != EMIT)) or "none"
            raise GraphError(
                f"Node {node!r} cannot fill in its task ({type(error).__name__}: {error}). "
                f"The state's keys are: {keys}. For a literal brace, write it twice."
            ) from None


def stop_with(child: Run) -> None:
    """A child that is paused or out of budget stops the graph."""
    raise_if_stopped(child)
    if child.status == "budget" and child._error:
        raise child._error


@dataclass
class Node:
    """A function of the state, or a loop."""

    name: str
    fn: Any
    retries: int
    timeout: float | None
    slug: str = field(init=False)  # the name, as a part of a journal key

    def __post_init__(self) -> None:
        self.slug = quote(self.name, safe="")

    @property
    def type(self) -> str:
        return "loop" if isinstance(self.fn, LoopNode) else "function"

    async def outcome(self, run: Run, key: str, emit: Callable[..., None]) -> Outcome:
        async def once() -> Outcome:
            state = jsonio.clone(run.state)  # so that a node's edits reach no sibling
            state[EMIT] = emit
            if isinstance(self.fn, LoopNode):
                return await self.fn.outcome(self.name, state)
            return Outcome(
                [updates_from(self.name, await call_off_loop(self.fn, state), run.state)]
            )

        return await self._persist(run, key, once)

    async def _persist(self, run: Run, key: str, once: Callable[[], Awaitable[T]]) -> T:
        attempt = 0
        while True:
            token = current_site.set(Site(key, node=self.name))
            try:
                return await (once() if self.timeout is None else self._in_time(once))
            except (Paused, BudgetExceeded, JournalError):
                raise
            except Exception as error:
                if (attempt := attempt + 1) > self.retries:
                    raise
                fields = {"node": self.name, "attempt": attempt, "error": error_text(error)}
                run.emit("node_retry", graph=run.name, **fields)
            finally:
                current_site.reset(token)
            await asyncio.sleep(min(_FIRST_BACKOFF_S * 2 ** (attempt - 1), _MAX_BACKOFF_S))

    async def _in_time(self, once: Callable[[], Awaitable[T]]) -> T:
        try:
            async with asyncio.timeout(self.timeout) as deadline:
                return await once()
        except TimeoutError:
            if not deadline.expired():
                raise
            raise TimeoutError(f"node {self.name!r} timed out after {self.timeout:g} s") from None


@dataclass
class MapNode(Node):
    """A function of each item of a list. Retries, the time-out and the journal go by item."""

    over: str
    out: str
    limit: int

    @property
    def type(self) -> str:
        return "map"

    async def outcome(self, run: Run, key: str, emit: Callable[..., None]) -> Outcome:
        state = jsonio.clone(run.state) | {EMIT: emit}
        if not isinstance(items := state.get(self.over), list | tuple):
            raise GraphError(
                f"Map {self.name!r} needs a list under {self.over!r}, not {items!r:.60}."
            )
        results: list[Any] = [None] * len(items)
        todo = list(reversed(range(len(items))))
        pending: dict[int, list[Any]] = {}

        async def work() -> None:
            while todo:
                index = todo.pop()
                try:
                    results[index] = await self._item(run, f"{key}#{index}", items[index], state)
                except Paused as paused:  # the other items may have questions too
                    pending[index] = paused.pending
                except Exception:
                    todo.clear()
                    raise

        await together(work() for _ in range(min(self.limit, len(items))))
        if pending:
            raise Paused([call for index in sorted(pending) for call in pending[index]])
        values = [result["value"] for result in results]
        return Outcome([{self.out: values}], all(result["passed"] for result in results))

    async def _item(self, run: Run, key: str, item: Any, state: State) -> dict[str, Any]:
        async def once() -> dict[str, Any]:
            if not isinstance(self.fn, LoopNode):
                return {"value": await call_off_loop(self.fn, item, dict(state)), "passed": True}
            outcome = await self.fn.outcome(self.name, state | {"item": item})
            return {"value": outcome.writes[0][self.fn.out], "passed": outcome.passed}

        if run._tape and (recorded := run._tape.get(f"item:{key}")):
            return dict(recorded)
        result = await self._persist(run, key, once)
        if run._tape:
            result["value"] = as_stored({self.out: result["value"]}, f"Map {self.name!r}")[self.out]
            await run._tape.put(f"item:{key}", result)
        return result
