import datetime
import operator
import random

import pytest

from agl import END, START, Graph, JournalError, Loop
from agl.testing import ScriptedLLM, tool_call
from tests.graph.aids import Events, chain, fan, nothing
from tests.journal.aids import Desk, script


def fails_once():
    faults = [OSError("disk")]

    def node(state):
        if faults:
            raise faults.pop()

    return node


def test_a_resume_runs_only_what_did_not_finish_and_follows_the_recorded_routes(journal):
    ran, labels, events = [], ["left"], Events()
    graph = Graph(reducers={"log": operator.add}, journal=journal, plugins=events)
    graph.node("a", lambda s: ran.append("a") or {"log": ["a"]}).edge(START, "a")
    graph.node("b", lambda s: ran.append("b") or {"log": ["b"]}).node("c", fails_once())
    graph.route("a", lambda s: labels.pop(), {"left": "b", "right": END}).edge("a", "c")

    first = graph.run({"log": []}, run_id="x")
    events.all.clear()
    second = graph.run({"log": []}, run_id="x")
    kinds = [event.kind for event in events.all]
    third = graph.run(run_id="x")

    assert (first.status, second.status, third.status, ran) == ("error", "pass", "pass", ["a", "b"])
    assert first.state == second.state == third.state == {"log": ["a", "b"]}
    assert second.path == third.path == ["a", "b", "c"]
    assert kinds == ["graph_start", "node_start", "node_end", "graph_end"]
    assert len(events.all) == 4


def test_an_id_belongs_to_one_graph_and_one_state(journal):
    graph = chain(graph=Graph("one", journal=journal), a=nothing)
    loop = Loop(script("Hi."), journal=journal)
    graph.run({"n": 1}, run_id="g")
    loop.run("Go", run_id="l")

    assert "another state" in str(graph.run({"n": 2}, run_id="g").error)
    assert "belongs to 'one'" in str(chain(a=nothing).run(run_id="g", journal=journal).error)
    assert "belongs to 'loop'" in str(graph.run(run_id="l").error)
    assert "belongs to the graph 'one'" in str(loop.run("Go", run_id="g").error)
    assert {info.status for info in journal.runs()} == {"pass"}


def circular():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ({1, 2}, "type set"),
        ([{"at": datetime.date(2027, 1, 1)}], "type date"),
        (b"bytes", "type bytes"),
        (float("nan"), "the number nan"),
        ({1: "a"}, "keys are not all strings"),
        (circular(), "nested more than"),
    ],
)
def test_state_that_cannot_be_stored_names_the_node_and_the_key(journal, value, problem):
    result = fan(load=lambda s: {"data": value}, other=lambda s: {"ok": 1}).run(journal=journal)

    assert isinstance(result.error, JournalError) and result.state == {"ok": 1}
    assert all(part in str(result.error) for part in ("node 'load'", "'data'", problem))


def test_so_does_a_starting_state_a_maps_item_or_a_reducers_result(journal):
    mapping = Graph().map("m", lambda i, s: {i}, over="xs", out="ys").edge(START, "m")
    reducing = fan(graph=Graph(reducers={"k": lambda a, b: {a, b}}), a=lambda s: {"k": 2})

    assert "starting state has a value of type set at 'k'" in str(
        chain(a=nothing).run({"k": {1}}, journal=journal).error
    )
    assert "map 'm' has a value of type set at 'ys'" in str(
        mapping.run({"xs": [1]}, journal=journal).error
    )
    assert "reducer's result" in str(reducing.run({"k": 1}, journal=journal).error)


def test_a_first_run_sees_values_as_a_resumed_one_does(journal):
    values = {"pair": (1, 2), "big": 10**30, "whole": 1.0, "text": "a\ud83db\0"}
    graph = chain(graph=Graph(journal=journal), a=lambda s: values)

    first, again = graph.run(run_id="x"), graph.run(run_id="x")

    assert repr(first.state) == repr(again.state)
    assert first.state == {"pair": [1, 2], "big": 10**30, "whole": 1.0, "text": "a\ufffdb\0"}


def test_a_map_resumes_at_the_items_that_did_not_finish(journal):
    seen, fault = [], fails_once()

    def double(item, state):
        seen.append(item)
        return (item == 2 and fault(state)) or 2 * item

    graph = Graph(journal=journal).map("m", double, over="xs", out="ys", limit=1).edge(START, "m")
    graph.run({"xs": [0, 1, 2, 3]}, run_id="x")

    assert graph.run(run_id="x").state["ys"] == [0, 2, 4, 6]
    assert seen == [0, 1, 2, 2, 3]


def test_a_retried_loop_goes_on_where_it_was(journal):
    desk, look = Desk(), tool_call("look", at="sea")
    llm = ScriptedLLM(look, OSError("reset"), "Calm.", cost_usd=0.25)
    graph = Graph(journal=journal).edge(START, "a")
    graph.node("a", Loop(llm, desk.tools).as_node("Go", out="sea"), retries=1)

    result = graph.run()

    assert (result.state["sea"], desk.done) == ("Calm.", ["look sea"])
    assert result.state["sea_run"]["usage"]["cost_usd"] == result.run.usage()["cost_usd"] == 0.5


def test_a_function_node_that_runs_again_does_not_buy_its_replies_again(journal):
    llm, fault = ScriptedLLM("one", "two", cost_usd=0.25), fails_once()

    def ask_twice(state):
        said = [llm.chat([{"role": "user", "content": "Count"}]).text for _ in range(2)]
        return fault(state) or {"said": said}

    graph = chain(graph=Graph(journal=journal), ask=ask_twice)
    graph.run(run_id="x")
    result = graph.run(run_id="x")

    assert (result.state, result.run.usage()["cost_usd"]) == ({"said": ["one", "two"]}, 0.5)


def test_a_reply_bought_inside_a_tool_inside_a_function_node_is_not_stored(journal):
    def read() -> str:
        ScriptedLLM("hunter2").chat([{"role": "user", "content": "Summarise"}])
        return "read"

    loop = Loop(script(tool_call("read"), "Done."), [read])
    chain(a=lambda s: {"a": loop.run("Go").answer}).run(journal=journal, run_id="x")

    assert "hunter2" not in str(journal.records("x"))


def test_a_node_added_before_a_resume_makes_no_other_run_again(journal):
    ran = []
    nodes = {"a/b:c#1": lambda s: ran.append("pay"), "last": fails_once()}
    chain(**nodes).run(journal=journal, run_id="x")

    result = chain(new=lambda s: ran.append("new"), **nodes).run(journal=journal, run_id="x")

    assert result.passed and ran == ["pay", "new"]


def test_a_change_that_the_record_does_not_fit_is_refused(journal):
    def routed(target):
        graph = fan(a=nothing).node(target, fails_once()).route("a", lambda s: target, [target])
        return graph.run(journal=journal, run_id="route")

    grow = {"grow": lambda s: {"text": s["text"] + "!"}, "last": fails_once()}
    routed("old")
    chain(**grow).run({"text": "x" * 999}, journal=journal, run_id="text")
    changed = chain(new=lambda s: {"text": "y" * 999}, **grow).run(journal=journal, run_id="text")

    assert "then, it had a node 'old'" in str(routed("new").error)
    assert "then, node 'grow' read another 'text'" in str(changed.error)


def cycle(step, waves, last=nothing):
    graph = Graph(max_waves=waves + 1).node("step", step).node("last", last).edge(START, "step")
    return graph.route("step", lambda s: s["n"] < waves, {True: "step", False: "last"})


def test_a_value_that_grows_at_every_wave_is_stored_once(journal):
    def size(waves):
        graph = cycle(lambda s: {"n": s["n"] + 1, "log": [*s["log"], "x" * 500]}, waves)
        assert graph.run({"n": 0, "log": []}, journal=journal, run_id=str(waves)).passed
        return len(str(journal.records(str(waves))))

    assert size(200) < 11 * size(20)


def mutated(rng, value):
    if isinstance(value, dict) and rng.random() < 0.9:
        items = [(k, mutated(rng, v)) for k, v in value.items() if rng.random() < 0.95]
        items += [(rng.choice("abcdef"), mutated(rng, None))]
        return dict(reversed(items) if rng.random() < 0.1 else items)
    if isinstance(value, list | str) and rng.random() < 0.8:
        return value + value[:2] if rng.random() < 0.7 else value[1:]
    return rng.choice([1, True, 1.0, "é" * 200, [1] * 200, [True] * 200, {"k": "v" * 300}])


@pytest.mark.parametrize("seed", range(10))
def test_however_a_value_changes_a_resume_rebuilds_it_exactly(journal, seed):
    rng = random.Random(seed)
    graph = cycle(lambda s: {"n": s["n"] + 1, "v": mutated(rng, s["v"])}, 25, fails_once())

    first = graph.run({"n": 0, "v": {}}, journal=journal, run_id="x")
    resumed = graph.run(journal=journal, run_id="x")

    assert resumed.passed and repr(resumed.state) == repr(first.state)
