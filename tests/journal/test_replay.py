from pathlib import Path

import pytest

from agl import Compact, ConfigError, Journal, JournalError, Loop, Trace, check, judge, tool
from agl.testing import ScriptedLLM, assert_replays, tool_call
from tests.graph.aids import chain
from tests.journal.aids import Desk, defer, down_after, script

LOOK, SEND = tool_call("look", at="sea"), tool_call("send", to="ann")
digits = check(lambda answer: answer.isdigit() or "digits only")


def agent(llm=None, tools=None, **options):
    options = {"system": "Be exact.", "evaluate": digits, "journal": "runs.db"} | options
    return Loop(llm or ScriptedLLM(), tools or Desk().tools, **options)


@pytest.fixture
def recorded():
    return agent(script(LOOK, "two", "2", cost_usd=0.1)).run("How many tides?", run_id="x")


def test_unchanged_code_replays_with_no_model_no_tool_and_no_write(recorded, journal):
    desk, before = Desk(), (journal.runs(), journal.records("x"))

    result = agent(tools=desk.tools, plugins=Trace("t.jsonl")).replay("x")

    assert (result.divergence, result.status, result.answer) == (None, "pass", "2")
    assert result.run.messages == recorded.run.messages
    assert desk.done == [] and not Path("t.jsonl").exists()
    assert (journal.runs(), journal.records("x")) == before


class Shout:
    def transform_result(self, run, name, args, result):
        return result.upper()


def reworded():
    desk = Desk()
    return [tool(description="Peer at it.")(desk.look), desk.send]


@pytest.mark.parametrize(
    ("change", "step", "lines"),
    [
        ({"system": "Be kind."}, 1, ["-  Be exact.", "+  Be kind."]),
        ({"tools": reworded()}, 1, ["-  Look at something.", "+  Peer at it."]),
        ({"plugins": Shout()}, 2, ["-  saw sea", "+  SAW SEA"]),
        ({"evaluate": None}, 3, ["-(the run went on)", "+(it ends as pass)"]),
        ({"evaluate": check(lambda a: "digits only")}, 4, ["-(the run had ended)"]),
        ({"evaluate": check(lambda a: "digits only"), "max_fails": 1}, 3, ["+(it ends as fail)"]),
        ({"evaluate": judge("Right?", ScriptedLLM())}, 2, ["-(no such judge call)"]),
    ],
)
def test_the_first_divergence_is_a_readable_diff(recorded, change, step, lines):
    divergence = agent(**change).replay("x").divergence

    assert divergence.step == step
    assert set(lines) <= set(divergence.diff.splitlines())


def test_judges_transforms_compaction_and_decisions_replay(journal):
    def loop(llm, referee):
        plugins = [defer(), Shout(), Compact(max_chars=100, keep_recent=1, head=10)]
        return agent(llm, evaluate=judge("Right?", referee), plugins=plugins)

    far = tool_call("look", at="far " * 100)
    live = loop(script(far, far, SEND, "2"), ScriptedLLM('{"passed": true}'))
    journal.decide("x", live.run("Go", run_id="x").pending[0]["id"], approve=False, reason="no")
    ran = live.run("Go", run_id="x")

    replayed = assert_replays(loop(None, ScriptedLLM()), "x")

    assert "compacted" in str(ran.run.messages) and replayed.run.messages == ran.run.messages


def test_a_loop_inside_a_graph_replays_by_its_own_id(journal):
    node = agent(script(LOOK, "2"), journal=None).as_node("Count {what}", out="n")
    result = chain(count=node).run({"what": "tides"}, journal=journal, run_id="g")

    assert assert_replays(agent(), result.state["n_run"]["id"]).answer == "2"
    assert "belongs to the graph" in str(agent().replay("g").error)


def test_what_cannot_be_replayed_says_why():
    agent(down_after(LOOK)).run("Go", run_id="x")

    with pytest.raises(AssertionError, match="stops before step 2, unfinished"):
        assert_replays(agent(), "x")
    with pytest.raises(JournalError, match="no run 'y'"):
        agent().replay("y")
    with pytest.raises(ConfigError, match="journal="):
        agent(journal=None).replay("x")
    with pytest.raises(JournalError, match=r"no journal at typo\.db"):
        assert_replays(agent(), "x", "typo.db")


def test_assert_replays_shows_the_diff_and_leaves_its_fixture_as_it_was():
    with Journal("runs.db") as journal:
        agent(script("2"), journal=journal).run("Go", run_id="x")
    Path("saved").mkdir()
    fixture = Path("runs.db").rename("saved/good.db")
    before = fixture.read_bytes()

    assert assert_replays(agent(journal=None), "x", fixture).answer == "2"
    with pytest.raises(AssertionError, match=r"(?s)at step 1.*\+  Be kind\."):
        assert_replays(agent(journal=None, system="Be kind."), "x", fixture)
    assert list(Path("saved").iterdir()) == [fixture] and fixture.read_bytes() == before
