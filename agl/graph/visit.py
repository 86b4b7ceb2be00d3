"""One run of one node: its events, its hooks and its record."""

import asyncio
import concurrent.futures
import inspect
import time
from typing import TYPE_CHECKING, Any

from agl.errors import GraphError
from agl.graph.nodes import Node, Outcome
from agl.graph.records import as_stored, recorded_write, write_record
from agl.run import Paused, Run, elapsed_ms
from agl.runner import error_text, status_after

if TYPE_CHECKING:
    from agl.graph.graph import Graph

_STREAM_KINDS = ("text", "reset", "result")


class Visit:
    """`key` is the same in every resume. Once it is made, `end` says how the node came out."""

    end: Outcome | BaseException
    unwritten: tuple[str, Any] | None = None  # the record of an outcome that is not final

    def __init__(self, graph: "Graph", run: Run, node: Node, key: str) -> None:
        self.name = node.name
        self._graph, self._run, self._node, self._key = graph, run, node, key
        self._loop = asyncio.get_running_loop()
        self._hooks_running: list[concurrent.futures.Future[Any]] = []

    async def make(self) -> None:
        run, name = self._run, self.name
        if run._tape and (record := run._tape.get(f"node:{self._key}")):
            writes = [recorded_write(run.state, write, name) for write in record["writes"]]
            self.end = Outcome(writes, record["passed"])
            return
        run.emit("node_start", graph=run.name, node=name, wave=run.step)
        began = time.perf_counter()
        try:
            await run._hooks.fire("on_node_start", self._graph, name, run.state)
            self.end = await self._outcome()
        except BaseException as stop:
            self.end = stop
            if not isinstance(stop, Exception):
                raise
            stop.add_note(f"in node {name!r} of graph {run.name!r}")
        finally:
            await self._report(elapsed_ms(began))

    async def _outcome(self) -> Outcome:
        run = self._run
        try:
            outcome = await self._node.outcome(run, self._key, self._emit)
        finally:
            for hook in self._hooks_running:
                await asyncio.wrap_future(hook)
        if run._tape:
            owner = f"The output of node {self.name!r}"
            outcome.writes = [as_stored(updates, owner) for updates in outcome.writes]
            writes = [write_record(run.state, updates) for updates in outcome.writes]
            record = f"node:{self._key}", {"writes": writes, "passed": outcome.passed}
            if outcome.final:
                await run._tape.put(*record)
            else:
                self.unwritten = record
        return outcome

    def _emit(self, kind: str, /, **fields: Any) -> None:
        """`state["_emit"]`. It may be called from a thread, so it cannot await a hook."""
        run = self._run
        if not isinstance(kind, str) or kind in _STREAM_KINDS:
            raise GraphError(
                f"Node {self.name!r} cannot emit the kind {kind!r}. "
                f"Use any text but {', '.join(_STREAM_KINDS)}, which belong to streams."
            )
        run.emit(kind, **fields | {"graph": run.name, "node": self.name, "run": run.id})
        for hook in run._hooks.named["on_event"]:
            if inspect.isawaitable(value := hook.begin(self._graph, self.name, kind, fields)):
                running = asyncio.run_coroutine_threadsafe(hook.finish(value), self._loop)
                self._hooks_running.append(running)

    async def _report(self, ms: int) -> None:
        run, end = self._run, self.end
        if isinstance(end, Outcome):
            out = {key: value for updates in end.writes for key, value in updates.items()}
            status, error = "pass" if end.passed else "fail", None
        else:
            out, status, error = {}, status_after(end), None if isinstance(end, Paused) else end
        try:
            if run._hooks.named["on_trace"]:
                fields = {"status": status, "ms": ms, "error": error_text(error), "keys": list(out)}
                run.emit("node_end", graph=run.name, node=self.name, wave=run.step, **fields)
            await run._hooks.fire("on_node_end", self._graph, self.name, out, error, ms)
        except Exception as failure:
            self.end = error or failure
