"""One run of a graph: wave after wave, until no node is waiting."""

import inspect
import time
from collections.abc import Awaitable, Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agl._base.threads import together
from agl.errors import BudgetExceeded, GraphError, JournalError
from agl.graph.nodes import Node, Outcome
from agl.graph.state import State, as_stored, changes, merge
from agl.graph.wiring import END, START, Route, Wiring
from agl.run import Paused, Run, Status, ToolCall, elapsed_ms
from agl.runner import closing_hooks, error_text, lineage_fields

if TYPE_CHECKING:
    from agl.graph.graph import Graph


@dataclass(frozen=True, slots=True)
class GraphResult:
    """How a graph's run ended.

    Attributes:
        path: The nodes that ran, wave by wave, each wave in the order of declaration.
        error: What ended the run, for the statuses `error` and `budget`.
        pending: The tool calls that a paused run is waiting to have decided.
    """

    state: State
    path: list[str]
    run: Run
    error: BaseException | None = None
    pending: list[ToolCall] = field(default_factory=list)

    @property
    def status(self) -> Status:
        return self.run.status

    @property
    def passed(self) -> bool:
        return self.run.status == "pass"


class Execution:
    def __init__(
        self,
        graph: "Graph",
        wiring: Wiring,
        run: Run,
        *,
        has_state: bool = True,
        is_part: bool = False,
    ) -> None:
        self.run = run
        self.writes: list[State] = []  # kept for a parent graph's reducers
        self._graph = graph
        self._wiring = wiring
        self._has_state = has_state
        self._path: list[str] = []
        self._failing: set[str] = set()  # loops whose latest run did not pass
        self._is_part = is_part  # of a parent graph

    async def body(self) -> Status:
        run = self.run
        waiting = await self._successors([START])
        while waiting:
            if run.step >= self._graph.max_waves:
                return "max_steps"
            run.step += 1
            wave = self._wiring.ready(waiting)
            await self._run_wave(wave)
            waiting = waiting.difference(wave) | await self._successors(wave)
        return "fail" if self._failing else "pass"

    async def _run_wave(self, wave: list[str]) -> None:
        await self.run._wait_for_reader()
        ends: dict[str, Outcome | Exception] = {}
        visits = [self._visit(self._graph._nodes[name], ends) for name in wave]
        await (visits[0] if len(visits) == 1 else together(visits))
        writes, stops = [], []
        for name in wave:
            if not isinstance(end := ends[name], Paused):
                self._path.append(name)
            if isinstance(end, Outcome):
                writes += [(name, updates) for updates in end.writes]
                (self._failing.discard if end.passed else self._failing.add)(name)
            else:
                stops.append(end)
        merge(self.run.state, writes, self._graph.reducers)
        if self._is_part:
            self.writes += [updates for _, updates in writes]
        if failures := [stop for stop in stops if not isinstance(stop, Paused)]:
            raise next((f for f in failures if not isinstance(f, BudgetExceeded)), failures[0])
        if stops:
            raise Paused(
                [call for stop in stops if isinstance(stop, Paused) for call in stop.pending]
            )

    async def _visit(self, node: Node, ends: dict[str, Outcome | Exception]) -> None:
        run, graph, name = self.run, self._graph, node.name
        tape, key = run._tape, f"{run.step}.{node.slug}"
        if tape and (record := tape.get(f"node:{key}")):
            ends[name] = Outcome(record["writes"], record["passed"])
            return
        unfinished: list[Awaitable[Any]] = []  # async `on_event` hooks; `_emit` cannot await

        def emit(kind: str, /, **fields: Any) -> None:
            run.emit(kind, **fields | {"graph": run.name, "node": name, "run": run.id})
            for hook in run._hooks.named["on_event"]:
                if inspect.isawaitable(value := hook.begin(graph, name, kind, fields)):
                    unfinished.append(hook.finish(value))

        run.emit("node_start", graph=run.name, node=name, wave=run.step)
        began, out, error = time.perf_counter(), {}, None
        try:
            await run._hooks.fire("on_node_start", graph, name, run.state)
            try:
                outcome = await node.outcome(run, key, emit)
            finally:
                for pending in unfinished:
                    await pending
            if tape:
                outcome.writes = [
                    as_stored(w, f"The output of node {name!r}") for w in outcome.writes
                ]
                await tape.put(f"node:{key}", {"writes": outcome.writes, "passed": outcome.passed})
            ends[name] = outcome
            out = {k: v for updates in outcome.writes for k, v in updates.items()}
        except Paused as paused:
            ends[name] = paused
        except Exception as failure:
            failure.add_note(f"in node {name!r} of graph {run.name!r}")
            ends[name] = error = failure
        ms = elapsed_ms(began)
        fields = {"ms": ms, "error": error_text(error), "keys": list(out)}
        run.emit("node_end", graph=run.name, node=name, wave=run.step, **fields)
        try:
            await run._hooks.fire("on_node_end", graph, name, out, error, ms)
        except Exception as failure:
            ends[name] = error or failure

    async def _successors(self, wave: list[str]) -> set[str]:
        following: set[str] = set()
        for name in wave:
            following.update(self._graph._edges.get(name, ()))
            for index, route in enumerate(self._graph._routes.get(name, ())):
                following.update(await self._follow(name, index, route))
        following.discard(END)
        return following

    async def _follow(self, source: str, index: int, route: Route) -> list[str]:
        run = self.run
        slug = source if source == START else self._graph._nodes[source].slug
        tape, key = run._tape, f"route:{run.step}.{slug}.{index}"
        if tape and key in tape:
            return list(tape.get(key))
        choice = route.choose(dict(run.state))
        choice = await choice if inspect.isawaitable(choice) else choice
        labels = choice if isinstance(choice, list) else [choice]
        for label in labels:
            if not (isinstance(label, Hashable) and label in route.targets):
                raise GraphError(
                    f"The router after {source!r} returned {label!r}, but its labels are "
                    f"{', '.join(map(repr, route.targets))}."
                )
        targets = [route.targets[label] for label in labels]
        if tape:
            await tape.put(key, targets)
        for label, target in zip(labels, targets, strict=True):
            run.emit("route", graph=run.name, router=source, label=str(label), target=target)
            await run._hooks.fire("on_route", self._graph, source, label, target)
        return targets

    # How the run opens and closes. A graph inside a graph gets its state from its parent, and
    # finds its result again by going through its records.

    def opening(self) -> dict[str, Any]:
        if self._is_part:
            return {}
        self.run.state = as_stored(self.run.state, "The starting state")
        return {"graph_state": self.run.state}

    def reopen(self, opening: dict[str, Any], ending: dict[str, Any] | None) -> bool:
        run = self.run
        if self._is_part:
            return False
        given = as_stored(run.state, "The starting state")
        if "graph_state" not in opening or (self._has_state and given != opening["graph_state"]):
            raise JournalError(
                f"Run {run.id!r} was started with another task or state. Repeat that state, or "
                "pass none, to resume it; or choose another run_id."
            )
        run.state = opening["graph_state"]
        if ending:
            run.state.update(ending["changed"])
            self._path = ending["path"]
        return ending is not None

    def ending(self) -> dict[str, Any]:
        if self._is_part:
            return {}
        assert self.run._tape is not None
        changed = changes(self.run._tape.get("start")["graph_state"], self.run.state)
        return {"changed": as_stored(changed, "A reducer's result"), "path": self._path}

    async def start(self) -> None:
        run, graph = self.run, self._graph
        if run._hooks.named["on_trace"]:
            run.emit(
                "graph_start",
                graph=run.name,
                nodes=[{"name": node.name, "type": node.type} for node in graph._nodes.values()],
                edges=[{"from": a, "to": b, "label": label} for a, b, label in graph._all_edges()],
                keys=list(run.state),
                **lineage_fields(run),
            )
        await run._hooks.fire("on_graph_start", graph, run.state)

    async def end(self) -> None:
        run = self.run
        await closing_hooks(run, "on_graph_end", self._graph, run.state, self._path)
        fields = {"status": run.status, "path": self._path, "error": error_text(run._error)}
        run.emit("graph_end", graph=run.name, **fields, ms=run.ms, usage=run.usage())

    def result(self) -> GraphResult:
        run = self.run
        return GraphResult(run.state, self._path, run, run._error, run._pending)
