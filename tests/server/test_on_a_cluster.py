"""Two servers that run no turns and one worker, on real PostgreSQL and Temporal."""

from a2a import types
from a2a.client import ClientConfig, create_client

from agl.host import Clock
from agl.testing import HostHarness, tool_call
from tests.server.aids import GUARDED, serving, text_of
from tests.server.test_a2a import answer_in, request, send

SERVER = "[cluster]\nslots = 0\n"


async def test_any_server_answers_for_any_turn(database_url, temporal_address, monkeypatch):
    monkeypatch.setenv("AGL_DATABASE_URL", database_url)
    monkeypatch.setenv("AGL_TEMPORAL_ADDRESS", temporal_address)
    script = tool_call("calc", expression="6*7"), "It is 42.", "Still 42."
    async with (
        HostHarness(*script, config=GUARDED, clock=Clock()),
        serving(config=SERVER) as one,
        serving(config=SERVER) as other,
    ):
        key = {"headers": {"Idempotency-Key": "once"}}
        turn = await one.ok("POST", "/api/sessions/s/turns", {"prompt": "Sum\0"}, **key)
        retried = await other.ok("POST", "/api/sessions/s/turns", {"prompt": "Sum\0"}, **key)
        path = f"/api/sessions/s/turns/{turn['id']}"
        async with other.listening(f"{path}/stream") as stream:
            while (paused := await anext(stream))["kind"] != "paused":
                pass
        (call,) = (await one.settled(path))["pending"]
        await other.ok("POST", f"{path}/decisions", {"call_id": call["id"], "approve": True})
        rest = await one.streamed(path, headers={"Last-Event-ID": paused["id"]})

        first, second = [
            await create_client(api.server.url, ClientConfig(httpx_client=api))
            for api in (one, other)
        ]
        responses = await send(first, request("And now?", contextId="s"))
        task = await second.get_task(types.GetTaskRequest(id=responses[0].task.id))

    assert (retried["id"], text_of(rest)) == (turn["id"], "It is 42.")
    assert answer_in(responses) == task.artifacts[0].parts[0].text == "Still 42."
