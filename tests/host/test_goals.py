import itertools

import pytest

from agl import sdk
from agl.testing import tool_call
from tests.host.aids import Gate, World, echo, plugin, said, turns, until

SET = tool_call("set_goal", condition="all green", verifier="p:look")


@pytest.fixture
def world():
    return World()


@pytest.mark.contract
async def test_only_the_verifier_ends_a_goal(start, world):
    def fix(messages):
        world.met, world.evidence = True, "12 passed"
        return "Fixed."

    h = await start(SET, "It is done, trust me.", fix)
    await h.host.invoke("Make the tests pass.", "a")
    await until(lambda: world.hooks)

    goal = await h.host.goals.get("a")
    assert (world.hooks, goal.status, goal.iteration) == (["on_achieved"], "achieved", 2)
    assert world.last.last_evidence == "12 passed" and "not yet" in said(h.llm)[-1]
    assert [context.last_text for _, context in world.checks] == ["It is done, trust me.", "Fixed."]


@pytest.mark.parametrize(
    ("moving", "status", "count"), [(True, "exhausted", 8), (False, "unachievable", 4)]
)
async def test_a_goal_does_not_go_on_for_ever(start, world, moving, status, count):
    steps = itertools.count()

    def work(messages):
        world.evidence = str(next(steps)) if moving else ""
        return "Working."

    h = await start(SET, work)
    await h.host.invoke("go", "a")
    await h.settle()

    assert (world.hooks, world.last.status, len(await turns(h))) == (["on_failed"], status, count)


@pytest.mark.parametrize(("met", "status"), [(False, "unachievable"), (True, "achieved")])
async def test_giving_up_counts_unless_the_goal_is_met(start, world, met, status):
    world.met = met
    h = await start(SET, tool_call("abandon_goal", reason="no access"), "Sorry.")
    await h.host.invoke("go", "a")
    await h.settle()

    assert (world.last.status, world.last.last_reason) == (status, "met" if met else "no access")


async def test_the_agent_cannot_swap_its_goal_for_an_easier_one(start, world):
    world.met = True
    easier = tool_call("set_goal", condition="anything", verifier="p:look")
    h = await start(SET, easier, echo)

    assert "Finish or abandon" in await h.host.invoke("go", "a")


async def test_a_users_goal_is_judged_by_a_model(start):
    verdicts = '{"passed": false, "feedback": "no rhyme"}', '{"passed": true}'
    h = await start("Roses.", verdicts[0], "Roses, noses.", verdicts[1])
    assert "no goal" in await h.host.invoke("/goal", "a")

    await h.host.invoke("/goal write a rhyme", "a")
    await h.settle()

    assert "no rhyme" in said(h.llm)[2] and (await h.host.ledger.spend())[0].calls == 4
    assert "achieved, 2 of 8" in await h.host.invoke("/goal", "a")


async def test_clearing_a_goal_stops_its_turns(start, world):
    h = await start(SET, gate := Gate())
    await h.host.submit("go", "a")
    await gate.reached()
    clear = await h.host.submit("/goal clear", "a")

    gate.open()
    await h.settle()

    assert (clear.answer, len(h.llm.requests), world.hooks) == ("The goal is cleared.", 2, [])


async def test_a_hook_can_prompt_the_agent_but_not_for_an_incognito_goal(start, world):
    async def follow_up(goal):
        sdk.run_in_session(goal.session_id, f"Write up: {goal.condition}")

    plugin(lambda registry: registry.register_goal_hook(on_achieved=follow_up), "q")
    world.met = True
    h = await start(SET, "Done.", SET, echo)

    await h.host.invoke("go", "hidden", incognito=True)
    await h.settle()
    await h.host.invoke("go", "a")
    await h.settle()

    assert [(t.session_id, t.prompt) for t in await turns(h)] == [
        ("a", "go"),
        ("a", "Write up: all green"),
    ]
