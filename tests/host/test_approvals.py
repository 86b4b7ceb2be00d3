from pathlib import Path

import pytest

from agl import ConfigError, sdk, tool
from agl.host import Conflict, NotFound
from agl.testing import tool_call
from tests.host.aids import SCOUT, echo, said, tools, until


@pytest.fixture
def paid():
    paid = []

    @tool(guarded=True)
    def pay(to: str):
        """Pay."""
        paid.append(to)
        return f"paid {to}"

    tools(pay)
    return paid


@pytest.mark.contract
async def test_decisions_are_per_call_and_survive_a_restart(start, paid):
    calls = [tool_call("calc", expression="1+1"), *(tool_call("pay", to=to) for to in "ab")]
    h = await start(calls, echo)
    turn = await (await h.host.submit("go", "s")).wait()
    behind = await h.host.submit("next", "s")
    first, second = turn.pending
    await h.host.decide(turn.id, first["id"], approve=True)

    await h.restart()
    (waiting,) = await h.host.turns.paused()
    assert (waiting.pending, paid) == ([second], [])
    await h.host.decide(turn.id, second["id"], approve=False, reason="too much")
    await (await h.host.turns.get(behind.id)).wait()

    results = [m["content"] for m in h.llm.requests[1][-3:]]
    assert (results, paid) == (["2", "paid a", "error: denied: too much"], ["a"])
    assert said(h.llm)[-1] == "next"


@pytest.mark.store_contract
async def test_a_pause_is_no_stall_and_ends_in_a_denial(start, paid):
    h = await start(tool_call("pay", to="a"), echo)
    turn = await (await h.host.submit("go")).wait()

    await h.advance(3599)
    assert turn.status == "paused"
    await h.advance(2)

    assert (turn.answer, paid) == ("re: error: denied: nobody decided in time", [])


@pytest.mark.contract
async def test_a_reader_can_decide_as_soon_as_it_sees_the_pause(start, paid):
    h = await start(tool_call("pay", to="a" * 5000), "Paid.")
    turn = await h.host.submit("go", stream=True)

    async for event in turn.events():
        for call in event.data["pending"] if event.kind == "paused" else ():
            assert call["arguments"] == {"to": "a" * 5000}
            await h.host.decide(turn.id, call["id"], approve=True)

    assert (event.data["answer"], len(paid)) == ("Paid.", 1)


async def test_a_decision_that_a_crash_left_half_made_can_be_repeated(start, paid):
    h = await start(tool_call("pay", to="a"), echo)
    turn = await (await h.host.submit("go")).wait()
    call_id = turn.pending[0]["id"]
    h.host.journal.decide(turn.id, call_id, approve=True)

    with pytest.raises(Conflict, match="final"):
        await h.host.decide(turn.id, call_id, approve=False)
    await h.host.decide(turn.id, call_id, approve=True)

    assert (await turn.wait()).answer == "re: paid a"


async def test_a_decision_must_fit(start, paid):
    h = await start(tool_call("pay", to="a"), echo)
    turn = await (await h.host.submit("go")).wait()
    call_id = turn.pending[0]["id"]

    with pytest.raises(NotFound, match=call_id):
        await h.host.decide(turn.id, "other", approve=True)
    with pytest.raises(NotFound):
        await h.host.decide("other", call_id, approve=True)
    with pytest.raises(ConfigError):
        await h.host.decide(turn.id, call_id, approve="no")
    await h.host.cancel(turn.id)
    with pytest.raises(Conflict):
        await h.host.decide(turn.id, call_id, approve=True)

    assert (await h.host.invoke("next"), paid) == ("re: next", [])


@pytest.mark.contract
async def test_a_subagent_pauses_and_resumes_with_its_parent(start, paid):
    delegate = tool_call("task", subagent_type="scout", prompt="settle up")
    h = await start(delegate, tool_call("pay", to="a"), echo, config=SCOUT + 'tools = ["pay"]')
    turn = await (await h.host.submit("go")).wait()
    assert (await h.host.ledger.page()).items == []

    await h.host.decide(turn.id, turn.pending[0]["id"], approve=True)

    assert ((await turn.wait()).answer, paid) == ("re: re: paid a", ["a"])
    assert [edge.outcome for edge in (await h.host.ledger.page()).items] == ["ok"]


async def test_a_background_job_waits_for_a_decision_too(start, paid):
    h = await start(tool_call("pay", to="a"), echo, config=SCOUT + 'tools = ["pay"]')
    job = await sdk.spawn_background("settle up", subagent_type="scout", origin_session="s")
    (turn,) = await until(h.host.turns.paused)

    await h.host.decide(turn.id, turn.pending[0]["id"], approve=True)
    await h.settle()

    assert sdk.background_status(job["task_id"])["report"] == "re: paid a"


async def test_where_nobody_can_be_asked_the_tool_does_not_run(start, paid):
    h = await start(tool_call("pay", to="a"), echo, config=SCOUT + 'tools = ["pay"]')

    assert "denied" in await sdk.run_subagent("scout", "settle up", description="")
    assert "denied" in await h.host.call_tool("pay", {"to": "b"})
    assert (await h.host.call_tool("calc", {"expression": "2*3"}), paid) == ("6", [])


async def test_file_tools_are_guarded_and_stay_in_the_workspace(start):
    calls = [
        tool_call("write_file", path="a.txt", content="hi"),
        tool_call("read_file", path="../agl.toml"),
    ]
    h = await start(calls, echo, config='[agent]\ntools = ["files"]')
    turn = await (await h.host.submit("go")).wait()

    await h.host.decide(turn.id, turn.pending[0]["id"], approve=True)

    assert "outside the workspace" in (await turn.wait()).answer
    assert Path("home/workspace/a.txt").read_text() == "hi"


async def test_the_settings_choose_what_is_guarded(start):
    h = await start(tool_call("calc", expression="1"), config='[approvals]\nguarded = ["calc"]')

    assert (await (await h.host.submit("go")).wait()).status == "paused"


@pytest.mark.store_contract
async def test_paused_turns_are_listed_in_the_order_of_their_arrival(start, paid):
    h = await start(lambda _: tool_call("pay", to="a"))
    for session_id in "bca":
        await h.host.submit("go", session_id)
    await h.settle()

    assert [turn.session_id for turn in await h.host.turns.paused()] == list("bca")
