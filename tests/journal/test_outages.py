"""A graph whose loops could not reach their model, and is run again."""

import pytest

from agl import END, START, Graph, LLMError, Loop
from agl.testing import ScriptedLLM, assert_replays, tool_call
from tests.graph.aids import chain, fan
from tests.journal.aids import Desk, defer, down_after, script


class Provider:
    """A model that repeats its task in brackets, unless the task holds the word that is `down`."""

    def __init__(self, down=""):
        self.down, self.answered = down, []
        self.loop = Loop(ScriptedLLM(self.reply))

    def reply(self, messages):
        task = messages[-1]["content"]
        if self.down is not None and self.down in task:
            raise LLMError("the provider is down")
        self.answered.append(task)
        return f"<{task}>"


def test_the_loop_goes_on_where_it_was(journal):
    desk, look = Desk(), tool_call("look", at="sea")

    def run(llm):
        graph = chain(a=Loop(llm, desk.tools).as_node("Go", out="a"))
        return graph.run(journal=journal, run_id="x")

    down, up, later = run(down_after(look)), run(script(look, "Calm.")), run(down_after())

    assert (down.status, down.state["a_run"]["status"]) == ("fail", "error")
    assert (up.status, up.state["a"], desk.done) == ("pass", "Calm.", ["look sea"])
    assert (later.status, later.state) == ("pass", up.state)


@pytest.mark.parametrize("inner", [False, True])
def test_later_loops_that_got_no_reply_start_afresh_from_the_real_answer(journal, inner):
    model = Provider()
    graph = chain(a=model.loop.as_node("Go", out="a"), b=model.loop.as_node("Edit {a}", out="b"))
    graph = chain(part=graph) if inner else graph

    statuses = [graph.run(journal=journal, run_id="x").status for _ in range(2)]
    model.down = None
    result = graph.run(journal=journal, run_id="x")

    assert (statuses, result.status, result.state["b"]) == (["fail"] * 2, "pass", "<Edit <Go>>")
    assert_replays(model.loop, result.state["b_run"]["id"], journal)


def test_only_the_siblings_and_items_that_erred_are_tried_again(journal):
    model = Provider(down="Cork")
    graph = fan(a=model.loop.as_node("To Cork", out="a"), b=model.loop.as_node("Home", out="b"))
    graph.map("m", model.loop.as_node("{item}", out="ys"), over="xs", out="ys").edge(START, "m")

    first = graph.run({"xs": ["Cork", "Brest"]}, journal=journal, run_id="x")
    model.down = None
    second = graph.run(journal=journal, run_id="x")

    assert (first.status, second.status) == ("fail", "pass")
    assert second.state["ys"] == ["<Cork>", "<Brest>"]
    assert sorted(model.answered) == ["Brest", "Cork", "Home", "To Cork"]


@pytest.mark.parametrize(("on_error", "status"), [(END, "fail"), ("write", "max_steps")])
def test_a_router_that_saw_the_error_is_asked_again(journal, on_error, status):
    model, sent = Provider(), []
    graph = Graph(max_waves=4, journal=journal).edge(START, "write")
    graph.node("write", model.loop.as_node("Go", out="a"))
    graph.node("send", lambda s: sent.append(s["a"]))
    graph.route("write", lambda s: s["a_run"]["status"], {"pass": "send", "error": on_error})

    first = graph.run(run_id="x")
    model.down = None
    second = graph.run(run_id="x")

    assert (first.status, second.path, sent) == (status, ["write", "send"], ["<Go>"])


def test_the_error_stands_once_a_later_node_has_worked_from_it(journal):
    model, sent = Provider(), []
    graph = chain(a=model.loop.as_node("Go", out="a"), send=lambda s: sent.append(s["a"]))

    first = graph.run(journal=journal, run_id="x")
    model.down = None
    second = graph.run(journal=journal, run_id="x")

    assert (second.status, second.state, len(sent)) == ("fail", first.state, 1)
    assert not model.answered


def test_it_stands_too_once_a_person_has_been_asked_about_what_followed(journal):
    model, desk = Provider(), Desk()
    sender = Loop(script(tool_call("send", to="Ada"), "Sent."), desk.tools, plugins=defer())
    graph = chain(a=model.loop.as_node("Go", out="a"), b=sender.as_node("Send {a}", out="b"))

    paused = graph.run(journal=journal, run_id="x")
    journal.decide("x", paused.pending[0]["id"], approve=True)
    model.down = None
    result = graph.run(journal=journal, run_id="x")

    assert (result.status, result.state["a"]) == ("fail", paused.state["a"])
    assert desk.done == ["send Ada"]
