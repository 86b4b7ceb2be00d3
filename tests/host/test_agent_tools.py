"""The agent's own tools for schedules and watches."""

import pytest

from agl import LLMError
from agl.testing import tool_call
from tests.host.aids import World, turns


@pytest.fixture
async def use(start):
    """`await use(name, ...)` has the model call one tool, and returns what it is told."""
    calls, world = [], World()
    h = await start(lambda messages: calls.pop() if calls else messages[-1]["content"])

    async def use(name, session="a", incognito=False, **arguments):
        calls.append(tool_call(name, **arguments))
        return await h.host.invoke("go", session, incognito=incognito)

    use.h, use.world = h, world
    return use


@pytest.mark.parametrize(
    ("when", "first"),
    [
        ("in 90s", "01-04T00:01:30"),
        ("in 20m", "01-04T00:20"),
        ("in 20 minutes", "01-04T00:20"),
        ("Every 2 hours", "01-04T02:00"),
        ("2027-01-04 09:00", "01-04T08:00"),
        ("2027-01-04T09:00Z", "01-04T09:00"),
        ("0 9 * * TUE", "01-05T08:00"),
        ("@daily", "01-04T23:00"),
    ],
)
async def test_the_ways_to_say_when(use, when, first):
    assert f"2027-{first}" in await use(
        "schedule_task", prompt="x", when=when, timezone="Europe/Paris"
    )


@pytest.mark.parametrize("when", ["tomorrow", "2020-01-01", "0001-01-01", "9999-01-01", "every 0m"])
async def test_a_time_that_will_not_do_is_explained(use, when):
    assert (await use("schedule_task", prompt="x", when=when)).startswith("error: ")
    assert (await use.h.host.jobs.page()).items == []


async def test_a_session_manages_only_its_own_schedules(use):
    await use("schedule_task", prompt="Stretch.", when="every 1h")
    await use.h.advance(3600)
    schedule_id = (await use("list_schedules")).split()[0]

    assert await use("list_schedules", "b") == "Nothing is scheduled."
    assert "no schedule" in await use("cancel_schedule", "b", schedule_id=schedule_id)
    assert "Canceled" in await use("cancel_schedule", schedule_id=schedule_id)
    await use.h.advance(3600)
    assert [(t.session_id, t.prompt) for t in await turns(use.h, origin="job")] == [
        ("a", "Stretch.")
    ]


async def test_a_watch_wakes_the_session_that_made_it(use):
    await use("create_watch", condition="it rains", verifier="p:look", prompt="Fetch the washing.")
    use.world.met = True
    await use.h.advance(30)

    (turn,) = await turns(use.h, origin="job")
    assert turn.session_id == "a" and turn.prompt.startswith("Fetch the washing.")
    watch_id, status, *_ = (await use("list_watches")).split()
    assert status == "(met):" and "Cleared" in await use("clear_watch", watch_id=watch_id)


async def test_a_deleted_session_is_not_woken_by_a_fire_of_its_watch(start):
    world = World()
    world.met = True
    watch = tool_call("create_watch", condition="it rains", verifier="p:look", prompt="Run.")
    h = await start(watch, lambda m: LLMError("down") if "Run." in m[-1]["content"] else "Done.")
    await h.host.invoke("go", "a")
    await h.settle()
    assert len((await h.host.jobs.page()).items) == 1  # it waits for its second try

    await h.host.sessions.delete("a")
    await h.advance(60)

    assert await turns(h) == []


async def test_an_incognito_turn_schedules_nothing(use):
    assert "incognito" in await use("schedule_task", incognito=True, prompt="x", when="in 1h")
