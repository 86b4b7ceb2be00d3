import asyncio

import pytest

from agl import sdk
from agl.testing import tool_call
from tests.host.aids import SCOUT, Gate, echo, said, until


def limit(slots):
    return f"{SCOUT}[model]\nmax_inflight = {slots}\n"


def lane():
    return sdk.llm_lanes()["lanes"][0]


async def queue(prompt, cls):
    """Start a call, and let it reach the limiter."""
    async with sdk.llm_priority(cls):
        call = asyncio.create_task(sdk.complete(prompt))
    await asyncio.sleep(0)
    return call


async def test_waiters_go_by_class_and_age_up(start):
    h = await start(gate := Gate(), config=limit(1))
    calls = [await queue("first", "default"), await queue("old bulk", "bulk")]
    h.clock.advance(61)
    for cls in ("bulk", "default", "interactive"):
        calls.append(await queue(cls, cls))
    assert lane() | {"wait_p50_s_5m": 0, "wait_p90_s_5m": 0} == {
        "lane": "scripted",
        "limit": 1,
        "reserve": 0,
        "inflight": 1,
        "queued": 4,
        "queued_by_priority": {"interactive": 1, "default": 1, "bulk": 2},
        "oldest_wait_s": 61,
        "wait_p50_s_5m": 0,
        "wait_p90_s_5m": 0,
        "queue_timeouts_5m": 0,
        "saturated": True,
    }

    gate.open()
    await asyncio.gather(*calls)

    assert said(h.llm) == ["first", "interactive", "old bulk", "default", "bulk"]
    assert (lane()["inflight"], lane()["wait_p90_s_5m"], lane()["saturated"]) == (0, 61, False)


async def test_the_reserve_is_for_a_person_who_waits(start):
    h = await start(gate := Gate(), echo, config=limit(2))
    calls = [await queue("bulk", "bulk") for _ in range(2)]
    await gate.reached()
    h.clock.advance(200)

    assert await h.host.invoke("hi") == "re: hi"

    assert (lane()["inflight"], lane()["queued"]) == (1, 1)
    gate.open()
    await asyncio.gather(*calls)


async def test_a_call_gives_up_after_five_minutes_and_a_cancel_frees_its_place(start):
    h = await start(Gate(), config=limit(1))
    holder, dropped = await queue("first", "default"), await queue("dropped", "default")
    turn = await h.host.submit("late")
    await until(lambda: lane()["queued"] == 2)
    dropped.cancel()

    h.clock.advance(300)

    assert "TimeoutError" in (await turn.wait()).error and "lane scripted" in turn.error
    holder.cancel()
    await asyncio.wait([holder, dropped])
    assert [lane()[key] for key in ("inflight", "queued", "queue_timeouts_5m")] == [0, 0, 1]


async def test_a_slot_never_covers_a_tool(start):
    delegate = tool_call("task", subagent_type="scout", prompt="look")
    h = await start(delegate, "Found.", echo, config=limit(1))

    assert await h.host.invoke("go") == "re: Found."


async def test_it_is_off_by_default_and_a_class_must_exist(start):
    await start()
    with sdk.llm_priority("bulk"):
        await sdk.complete("hi")

    assert sdk.llm_lanes() == {
        "enabled": False,
        "generated_at": "2027-01-04T00:00:00+00:00",
        "lanes": [],
    }
    with pytest.raises(ValueError, match="interactive, default, bulk"):
        sdk.llm_priority("urgent")
