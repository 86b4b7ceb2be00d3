import asyncio
import json

from agl.testing import tool_call


def obeying(messages):
    """A model that makes the tool call that its prompt spells out, and repeats the result."""
    last = messages[-1]
    if last["role"] == "tool":
        return last["content"]
    if not last["content"].startswith("{"):
        return "Noted."
    return json.loads(last["content"])


def order(tool, /, **arguments):
    return json.dumps(tool_call(tool, **arguments))


async def use(harness, tool, /, *, incognito=False, **arguments):
    """What a tool returns to the model in a turn, with an approval if it asks for one."""
    turn = await harness.host.submit(order(tool, **arguments), "chat", incognito=incognito)
    if (await turn.wait()).status == "paused":
        await harness.host.decide(turn.id, turn.pending[0]["id"], approve=True)
    assert (await turn.wait(through_pauses=True)).status == "pass", turn.error
    return turn.answer


async def until(condition):
    async with asyncio.timeout(60):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def holds(folder, text):
    return any(text.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())
