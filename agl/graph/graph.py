"""Building a graph, and the ways to run it."""

import asyncio
import os
from collections.abc import AsyncGenerator, Callable, Generator, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypedDict, Unpack

from agl import events
from agl._base.checks import whole_number
from agl._base.driver import run_sync
from agl._base.threads import is_async
from agl.errors import GraphError
from agl.events import Channel, Event
from agl.graph.caller import CALLER_WAITS, Caller
from agl.graph.execution import Execution, GraphResult
from agl.graph.nodes import LoopNode, MapNode, Node, Outcome, stop_with
from agl.graph.state import EMIT, Reducer, State, changes, snapshot
from agl.graph.wiring import END, START, Edge, Route, Wiring, mermaid
from agl.hooks import Plugins
from agl.journal.journal import Journal, as_journal
from agl.run import Run
from agl.runner import new_run, supervise

JournalLike = Journal | str | os.PathLike[str] | None


class GraphOptions(TypedDict, total=False):
    plugins: object  # more plugins, for this run and every loop inside it
    run_id: str | None  # with a journal: the run to start, resume, or fetch the result of
    journal: JournalLike  # in place of the graph's own


class Graph:
    """Nodes that read a shared state and return updates to it.

    Nodes that are ready run together as a wave, and each reads the state as its wave began.

    Args:
        reducers: For a key, `fn(current, written)`, which merges each write into it in node
            order. Without one, different values written to a key in one wave are an error.
        max_waves: A bound on cycles. Reaching it ends the run with status `max_steps`.
    """

    def __init__(
        self,
        name: str = "graph",
        *,
        reducers: Mapping[str, Reducer] | None = None,
        max_waves: int | None = None,
        plugins: object = None,
        journal: JournalLike = None,
    ) -> None:
        self.name = name
        self.reducers = dict(reducers or {})
        for key, reducer in self.reducers.items():
            if not callable(reducer) or is_async(reducer):
                raise GraphError(f"The reducer of {key!r} must be a plain fn(current, written).")
        self.plugins = Plugins(plugins)
        self.journal = as_journal(journal)
        self.max_waves = max_waves
        self._nodes: dict[str, Node] = {}
        self._edges: dict[str, list[str]] = {}
        self._routes: dict[str, list[Route]] = {}
        self._wiring: Wiring | None = None

    @property
    def max_waves(self) -> int:
        """By default 100 more than the number of nodes, so that only a cycle can reach it."""
        return len(self._nodes) + 100 if self._max_waves is None else self._max_waves

    @max_waves.setter
    def max_waves(self, limit: int | None) -> None:
        if limit is not None:
            whole_number("max_waves", limit, error=GraphError)
        self._max_waves = limit

    def node(
        self,
        name: str,
        fn: "Callable[[State], Any] | LoopNode | Graph",
        *,
        retries: int = 0,
        timeout: float | None = None,
    ) -> Self:
        """Add `fn(state) -> updates` (plain or async), a `loop.as_node(...)`, or another graph.

        Args:
            retries: Further tries after an error or a time-out.
            timeout: Seconds for each try. A plain function's thread is left to finish unheard.
        """
        if isinstance(fn, Graph):
            return self._add(_GraphNode(name, fn, retries, timeout, self.reducers))
        return self._add(Node(name, fn, retries, timeout))

    def map(
        self,
        name: str,
        fn: Callable[[Any, State], Any] | LoopNode,
        *,
        over: str,
        out: str,
        limit: int | None = 32,
        retries: int = 0,
        timeout: float | None = None,
    ) -> Self:
        """Add a node that sets `out` to `fn(item, state)` for each item under `over`, in order.

        At most `limit` items run at once. A `loop.as_node(...)` finds its item as `{item}`.
        """
        if limit is not None:
            whole_number(f"The limit of map {name!r}", limit, error=GraphError)
        if isinstance(fn, Graph):
            raise GraphError(f"Map {name!r} takes no graph. Pass a function that runs it.")
        return self._add(MapNode(name, fn, retries, timeout, over, out, limit or 2**31))

    def edge(self, source: str, target: str) -> Self:
        """After `source`, run `target`."""
        _check_names(source, target)
        if target not in self._edges.setdefault(source, []):
            self._edges[source].append(target)
        self._wiring = None
        return self

    def route(
        self,
        source: str,
        router: Callable[[State], Any],
        targets: Mapping[Any, str] | Iterable[str],
    ) -> Self:
        """After `source`, go where `router(state)` says: one label, or a list of them.

        `targets` maps labels to nodes, or lists nodes that are their own labels.
        """
        if not callable(router) or isinstance(targets, str) or not isinstance(targets, Iterable):
            raise GraphError(
                f"The route after {source!r} needs a function of the state, then a dict of "
                "labels to nodes or a list of nodes."
            )
        names = list(targets.values() if isinstance(targets, Mapping) else targets)
        if not names:
            raise GraphError(f"The route after {source!r} leads nowhere. Give it a target.")
        _check_names(source, *names)
        table: dict[Hashable, str]
        table = dict(targets) if isinstance(targets, Mapping) else {name: name for name in names}
        choose = Caller(router, f"The router after {source!r}")
        self._routes.setdefault(source, []).append(Route(choose, table))
        self._wiring = None
        return self

    def run(self, state: State | None = None, **options: Unpack[GraphOptions]) -> GraphResult:
        """Run from `state`. Bad wiring raises `GraphError`; all else is a status on the result."""
        plain = asyncio._get_running_loop() is None
        return run_sync(self._run(state, None, plain, **options))

    async def arun(
        self, state: State | None = None, **options: Unpack[GraphOptions]
    ) -> GraphResult:
        """`run`, for async code."""
        return await self._run(state, **options)

    def stream(
        self, state: State | None = None, **options: Unpack[GraphOptions]
    ) -> Generator[Event]:
        """Yield events and the loops' text, and last the result. Leaving cancels the run."""
        return events.stream(lambda channel: self._run(state, channel, **options))

    def astream(
        self, state: State | None = None, **options: Unpack[GraphOptions]
    ) -> AsyncGenerator[Event]:
        """`stream`, for async code."""
        return events.astream(lambda channel: self._run(state, channel, **options))

    def mermaid(self) -> str:
        """The graph as a Mermaid flowchart."""
        self._checked()
        return mermaid(self._nodes, self._all_edges())

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"Graph({self.name!r})"

    def _add(self, node: Node) -> Self:
        _check_names(node.name)
        if node.name in self._nodes or node.name in (START, END):
            raise GraphError(f"Graph {self.name!r} already has a node {node.name!r}. Rename one.")
        if not (callable(node.fn) or isinstance(node.fn, LoopNode) or node.type == "graph"):
            raise GraphError(
                f"Node {node.name!r} must be a function, a graph or loop.as_node(task, out=...), "
                f"not {node.fn!r:.60}."
            )
        self._nodes[node.name], self._wiring = node, None
        return self

    def _all_edges(self) -> list[Edge]:
        edges: list[Edge] = [(a, b, None) for a, targets in self._edges.items() for b in targets]
        for source, routes in self._routes.items():
            edges += [(source, b, str(label)) for r in routes for label, b in r.targets.items()]
        return edges

    def _checked(self, inside: tuple["Graph", ...] = ()) -> Wiring:
        if self in inside:
            raise GraphError(f"Graph {self.name!r} contains itself. Use a route to make a cycle.")
        for node in self._nodes.values():
            if isinstance(node, _GraphNode):
                node.fn._checked((*inside, self))
        self._wiring = self._wiring or Wiring(self.name, self._nodes, self._all_edges())
        return self._wiring

    async def _run(
        self,
        state: State | None,
        channel: Channel | None = None,
        caller_waits: bool = False,
        *,
        plugins: object = None,
        run_id: str | None = None,
        journal: JournalLike = None,
    ) -> GraphResult:
        wiring = self._checked()
        groups = self.plugins, Plugins(plugins)
        if not (state is None or isinstance(state, Mapping)):
            raise GraphError(f"A graph starts from a dict, such as {{'task': {state!r:.40}}}.")
        start = snapshot({key: value for key, value in (state or {}).items() if key != EMIT})
        run = new_run(self.name, "", "", *groups, state=start, run_id=run_id, channel=channel)
        if caller_waits:
            run._scratch[CALLER_WAITS] = True
        execution = Execution(self, wiring, run, has_state=state is not None)
        given = as_journal(journal)
        try:
            await supervise(run, execution, given or self.journal)
        finally:
            if given and given is not journal:  # opened for this run alone
                given.close()
        return execution.result()


def _check_names(*names: object) -> None:
    for name in names:
        if not (isinstance(name, str) and name and name.isprintable()):
            raise GraphError(f"A node is named by one line of text, not by {name!r:.60}.")


@dataclass
class _GraphNode(Node):
    """A graph as a node. It starts from the parent's state, and writes back what it changed."""

    reducers: dict[str, Reducer]  # the parent's

    @property
    def type(self) -> str:
        return "graph"

    async def outcome(self, run: Run, key: str, emit: Callable[..., None]) -> Outcome:
        graph: Graph = self.fn

        async def once() -> Outcome:
            child = new_run(graph.name, "", "", graph.plugins, state=dict(run.state), derived=True)
            execution = Execution(graph, graph._checked(), child, is_part=True)
            await supervise(child, execution, None)
            stop_with(child)
            if child._error:
                raise child._error
            changed = changes(run.state, child.state)
            plain = {k: v for k, v in changed.items() if k not in self.reducers}
            reduced = ({k: w[k] for k in w if k in self.reducers} for w in execution.writes)
            passed = child.status == "pass"
            final = passed or not (child._tape and child._tape.reel.held)
            return Outcome([plain, *filter(None, reduced)], passed, final=final)

        return await self._persist(run, key, once)
