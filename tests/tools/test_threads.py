"""Plain tools that many runs call in one turn of the event loop."""

import asyncio
import contextvars
import threading

from agl import Journal, Loop
from agl._base import threads
from agl.testing import ScriptedLLM, tool_call


def echoing(name):
    """A model that hands its task to the tool, and answers with the result."""

    def reply(messages):
        last = messages[-1]
        return last["content"] if last["role"] == "tool" else tool_call(name, word=last["content"])

    return ScriptedLLM(reply)


async def test_quick_calls_share_a_trip_to_a_thread_and_keep_their_own_context(monkeypatch):
    user, trips, submit = contextvars.ContextVar("user"), [], threads.submit
    monkeypatch.setattr(threads, "_MOMENT_S", 30)  # so that a busy machine makes no call slow
    monkeypatch.setattr(threads, "submit", lambda job: (trips.append(job), submit(job)))

    def sign(word: str) -> str:
        """Sign a word."""
        if word == "7":
            raise ValueError("not that one")
        return f"{word} by {user.get()}"

    async def run_as(name):
        user.set(f"user{name}")
        return (await loop.arun(name)).answer

    loop = Loop(echoing("sign"), [sign])
    answers = await asyncio.gather(*(run_as(str(number)) for number in range(50)))

    assert "not that one" in answers.pop(7)
    assert answers == [f"{number} by user{number}" for number in range(50) if number != 7]
    assert len(trips) < 10


async def test_a_crash_would_catch_just_one_quick_journaled_call_under_way(monkeypatch):
    monkeypatch.setattr(threads, "_MOMENT_S", 30)
    journal, words = Journal(":memory:"), ["a", "b", "c", "d"]

    def count(word: str) -> str:
        """Count the calls that have begun and have no result."""
        keys = [key for run in journal.runs() for key in journal.records(run.id)]
        return str(keys.count("start:1.0") - keys.count("tool:1.0"))

    loop = Loop(echoing("count"), [count], journal=journal)
    results = await asyncio.gather(*map(loop.arun, words))

    assert [result.answer for result in results] == ["1"] * len(words)


async def test_a_slow_call_holds_up_none_of_the_calls_behind_it():
    release = threading.Event()

    def say(word: str) -> str:
        """Say a word."""
        if word == "slow":
            assert release.wait(60)
        return word

    loop, words = Loop(echoing("say"), [say]), ["a", "slow", "b", "c"]
    a, slow, b, c = (asyncio.create_task(loop.arun(word)) for word in words)

    assert [result.answer for result in await asyncio.gather(a, b, c)] == ["a", "b", "c"]
    release.set()
    assert (await slow).answer == "slow"


async def test_a_call_that_is_cancelled_before_it_begins_never_runs_and_strands_no_other():
    ran, threaded = [], threads.Threaded()
    calls = (threaded.call(ran.append, [number], {}, at_once=False) for number in (1, 2))
    first, second = map(asyncio.create_task, calls)
    await asyncio.sleep(0)

    first.cancel()
    await asyncio.wait([first, second])

    assert (first.cancelled(), ran) == (True, [2])
