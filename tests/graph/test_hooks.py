import asyncio
import json
import threading
from pathlib import Path

import pytest

from agl import END, Graph, Loop, Trace, default_plugins
from agl.testing import ScriptedLLM, tool_call
from tests.graph.aids import Events, chain, fan, nothing

GRAPH_HOOKS = [
    "on_graph_start",
    "on_node_start",
    "on_event",
    "on_node_end",
    "on_route",
    "on_graph_end",
]


def listener(log):
    def hook(name):
        return lambda self, graph, *args: log.append(
            (name, graph.name, *json.loads(json.dumps(args)))
        )

    return type("Listener", (), {name: hook(name) for name in GRAPH_HOOKS})()


def test_the_six_hooks_fire_in_order_with_their_arguments():
    def work(state):
        state["_emit"]("progress", done=1)
        return {"n": 2}

    log = []
    graph = fan(graph=Graph("g", plugins=listener(log)), work=work)
    graph.route("work", lambda s: "ok", {"ok": END}).run({"n": 1})

    assert log == [
        ("on_graph_start", "g", {"n": 1}),
        ("on_node_start", "g", "work", {"n": 1}),
        ("on_event", "g", "work", "progress", {"done": 1}),
        ("on_node_end", "g", "work", {"n": 2}, None, log[3][-1]),
        ("on_route", "g", "work", "ok", END),
        ("on_graph_end", "g", {"n": 2}, ["work"]),
    ]
    assert isinstance(log[3][-1], int)


def test_an_async_on_event_hook_runs_while_the_node_does():
    heard = threading.Event()

    class Progress:
        async def on_event(self, graph, node, kind, ev):
            heard.set()

    def work(state):
        state["_emit"]("progress")
        return {"heard": heard.wait(30)}

    assert fan(work=work).run(plugins=Progress()).state == {"heard": True}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("hook", GRAPH_HOOKS)
def test_a_hook_that_raises_ends_the_graph_as_an_error(hook, is_async):
    def fail(*args):
        raise RuntimeError(hook)

    async def fail_later(*args):
        fail()

    events, plugin = Events(), type("Faulty", (), {hook: fail_later if is_async else fail})()
    graph = fan(a=lambda s: s["_emit"]("note")).route("a", lambda s: END, [END])

    result = graph.run(plugins=[events, plugin])

    assert (result.status, str(result.error)) == ("error", hook)
    assert (events.all[-1].kind, events.all[-1].status) == ("graph_end", "error")


def test_on_node_end_gets_the_error():
    errors = []

    class Watcher:
        def on_node_end(self, graph, node, out, error, ms):
            errors.append((out, error))

    result = fan(a=lambda s: 1 / 0).run(plugins=Watcher())

    assert errors == [({}, result.error)]


def test_loops_inherit_the_graphs_plugins_and_each_event_is_written_once():
    class Style:
        def system_prompt(self, run):
            return "Be brief."

    style, llm = Style(), ScriptedLLM(lambda messages: "ok")
    loop = Loop(llm, name="writer", system="", plugins=[Trace(), style])
    inner = chain(graph=Graph("inner"), write=loop.as_node("Go", out="a"))
    graph = chain(part=inner, plain=lambda s: {"b": Loop(llm, system="").run("Go").answer})

    graph.run(plugins=[Trace(), style], run_id="x")

    lines = [json.loads(line) for line in Path("traces/run.jsonl").read_text().splitlines()]
    assert [request[0]["content"] for request in llm.requests] == ["Be brief."] * 2
    assert sum(line["kind"] == "llm" for line in lines) == 2
    assert [(line["parent"], line["node"]) for line in lines if "parent" in line] == [
        (None, None),
        ("x", "part"),
        ("x/part.1", "write"),
        ("x", "plain"),
    ]
    assert lines[-1]["usage"]["calls"] == 2


def test_a_stream_has_each_nodes_text_the_events_and_last_the_result():
    loop = Loop(ScriptedLLM(lambda messages: f"about {messages[-1]['content']}"))
    graph = fan(a=loop.as_node("tides", out="a"), b=chain(deep=loop.as_node("moons", out="b")))

    events = list(graph.stream())

    def text(node):
        return "".join(e.text for e in events if e.kind == "text" and e.node == node)

    assert (text("a"), text("deep")) == ("about tides", "about moons")
    assert [events[0].kind, *(e.kind for e in events[-2:])] == [
        "graph_start",
        "graph_end",
        "result",
    ]
    assert events[-1].result.state["b"] == "about moons"


def test_leaving_a_stream_keeps_later_nodes_and_tools_from_running():
    ran, events = [], Events()

    def act() -> None:
        ran.append("tool")

    loop = Loop(ScriptedLLM(tool_call("act"), "done"), [act])
    graph = chain(a=loop.as_node("Go", out="a"), b=lambda s: ran.append("node"))

    stream = graph.stream(plugins=events)
    next(event for event in stream if event.kind == "llm")
    stream.close()

    assert ran == []
    assert [(e.kind, e.error) for e in events.all[-3:]] == [
        ("run_end", "cancelled"),
        ("node_end", "cancelled"),
        ("graph_end", "cancelled"),
    ]


async def test_a_cancel_reaches_every_node_and_propagates_after_the_closing_hook():
    started, stopped, log = asyncio.Barrier(3), [], []

    async def slow(state):
        try:
            await started.wait()
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    class Closer:
        def on_graph_end(self, graph, state, path):
            log.append(len(stopped))

    task = asyncio.create_task(fan(a=slow, b=slow).arun(plugins=Closer()))
    await started.wait()
    task.cancel()

    with pytest.raises(asyncio.CancelledError):
        await task
    assert log == [2]


async def test_astream_yields_a_nodes_own_events():
    graph = chain(a=lambda s: s["_emit"]("progress", share=0.5), b=nothing)

    events = [event async for event in graph.astream()]

    assert [(e.node, e.share) for e in events if e.kind == "progress"] == [("a", 0.5)]
    assert [e.status for e in events if e.kind == "node_end"] == ["pass", "pass"]


@pytest.mark.parametrize("kind", ["retry", "tool", "llm", "route", "approval", "graph_end"])
def test_a_node_may_emit_a_kind_that_agl_also_uses(kind):
    graph = fan(a=lambda s: s["_emit"](kind, mine=True))

    assert graph.run(plugins=default_plugins()).passed


def test_a_set_of_labels_is_followed_in_the_order_of_the_targets():
    graph, events = fan(a=nothing), Events()
    graph.route("a", lambda s: {1, 2, 3}, {3: END, 1: END, 2: END}).run(plugins=events)

    assert [event.label for event in events.of("route")] == ["3", "1", "2"]
