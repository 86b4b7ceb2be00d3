import asyncio
import sys

import pytest

from agl import END, START, Graph, GraphError, Loop
from agl.testing import ScriptedLLM
from tests.graph.aids import Events, chain, fan, nothing


def with_itself(graph):
    return graph.node("again", chain(inner=graph)).edge("plan", "again")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda g: g.edge("plan", "plam"), "no node 'plam'. Did you mean 'plan'?"),
        (lambda g: g.edge("ghost", "plan"), "no node 'ghost'"),
        (lambda g: g.route("plan", nothing, {"ok": "ghost"}), "no node 'ghost'"),
        (lambda g: g.node("x", nothing).node("y", nothing).edge("x", "y"), "reach 'x', 'y'"),
        (lambda g: g.edge(END, "plan"), "nothing follows END"),
        (lambda g: g.edge("plan", START), "For a cycle, name the first node"),
        (lambda g: g.node("in", Graph("part")).edge("plan", "in"), "'part' has no start"),
        (lambda g: Graph("bare").node("plan", nothing), "'bare' has no start"),
        (with_itself, "contains itself"),
    ],
)
def test_bad_wiring_is_refused_by_name_before_anything_runs(spoil, message, tmp_path):
    graph, events = spoil(fan(plan=nothing)), Events()

    for use in (
        lambda: graph.run(plugins=events, journal="runs.db"),
        lambda: list(graph.stream(plugins=events)),
        graph.mermaid,
    ):
        with pytest.raises(GraphError) as refusal:
            use()
        assert message in str(refusal.value)
    assert events.all == [] and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g: g.node("plan", nothing), "already has a node 'plan'"),
        (lambda g: g.node(END, nothing), "already has a node"),
        (lambda g: g.node(nothing, nothing), "named by one line of text"),
        (lambda g: g.node("", nothing), "named by one line of text"),
        (lambda g: g.node("a", Loop(ScriptedLLM())), "loop.as_node(task, out=...)"),
        (lambda g: g.node("a", nothing, retries=-1), "retries of node 'a' must be a whole"),
        (lambda g: g.node("a", nothing, timeout="5"), "timeout of node 'a' must be a number"),
        (lambda g: g.map("a", nothing, over="x", out="y", limit=0), "limit of map 'a' must be"),
        (lambda g: g.map("a", Graph(), over="x", out="y"), "takes no graph"),
        (lambda g: g.edge("plan", ["a", "b"]), "named by one line of text"),
        (lambda g: g.route("plan", {"ok": END}, nothing), "needs a function of the state"),
        (lambda g: g.route("plan", nothing, "plan"), "a list of nodes"),
        (lambda g: g.route("plan", nothing, {}), "leads nowhere"),
        (lambda g: g.run("tides"), "starts from a dict"),
        (lambda g: Graph(max_waves=0), "max_waves must be a whole number"),
        (lambda g: Graph(reducers={"log": "add"}), "reducer of 'log'"),
    ],
)
def test_a_wrong_argument_is_refused_at_once(mistake, message):
    with pytest.raises(GraphError) as refusal:
        mistake(fan(plan=nothing))

    assert message in str(refusal.value)


@pytest.mark.parametrize("label", ["maybe", None, {"a": 1}, ["ok", "maybe"], ("ok", [])])
def test_an_unknown_label_names_the_router_and_its_labels(label):
    graph = fan(review=lambda s: {"kept": 1})
    graph.route("review", lambda s: label, {"ok": END, "again": "review"})

    result = graph.run()

    assert (result.status, result.state) == ("error", {"kept": 1})
    assert "The router after 'review' returned" in str(result.error)
    assert "its labels are 'ok', 'again'" in str(result.error)


def test_a_router_that_raises_is_named():
    result = fan(a=nothing).route("a", lambda s: s["missing"], [END]).run()

    assert isinstance(result.error, KeyError)
    assert result.error.__notes__ == ["in the router after 'a' of graph 'fan'"]


async def awaits_what_is_cancelled(state):
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (lambda s: "text", "Node 'bad' returned a value of type str"),
        (lambda s: sys.exit(3), "Node 'bad' called exit(3)"),
        (awaits_what_is_cancelled, "Node 'bad' was waiting for something that was cancelled"),
        (lambda s: next(iter(())), "StopIteration"),
        (lambda s: s["_emit"]("result"), "cannot emit the kind 'result'"),
        (Loop(ScriptedLLM()).as_node("On {topc}", out="x"), "The state's keys are: topic."),
        (Loop(ScriptedLLM()).as_node('As {"a": 1}', out="x"), "write it twice"),
        (Loop(ScriptedLLM()).as_node("On {topic.name}", out="x"), "cannot fill in its task"),
    ],
)
def test_whatever_a_node_does_is_a_status_and_its_siblings_work_is_kept(node, message):
    graph = fan(bad=node, good=lambda s: {"kept": True})

    result = graph.node("later", nothing).edge("good", "later").run({"topic": "tides"})

    assert result.status == "error" and message in str(result.error)
    assert result.error.__notes__ == ["in node 'bad' of graph 'fan'"]
    assert (result.state, result.path) == ({"topic": "tides", "kept": True}, ["bad", "good"])


@pytest.mark.parametrize("router", [lambda s: sys.exit(3), awaits_what_is_cancelled])
def test_whatever_a_router_does_is_a_status(router):
    result = fan(a=nothing).route("a", router, [END]).run()

    assert result.status == "error" and "The router after 'a'" in str(result.error)


def test_a_nodes_error_is_not_hidden_by_a_conflict_in_its_wave():
    result = fan(a=lambda s: {"x": 1}, b=lambda s: {"x": 2}, c=lambda s: 1 / 0).run()

    assert isinstance(result.error, ZeroDivisionError)


def test_mermaid_draws_edges_and_routes_and_keeps_any_name_as_text():
    graph = fan(**{"end": nothing, 'say "hi" <b>': nothing})
    graph.route("end", nothing, {"a|b": END, "again": "end"})

    assert graph.mermaid().split("\n    ") == [
        "flowchart TD",
        "START([start])",
        'n0["end"]',
        'n1["say #34;hi#34; #60;b#62;"]',
        "END([end])",
        "START --> n0",
        "START --> n1",
        'n0 -.->|"a#124;b"| END',
        'n0 -.->|"again"| n0',
    ]
