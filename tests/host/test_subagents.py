"""Subagents, bare completions, and the gateway."""

import asyncio
import contextlib
import dataclasses

import pytest

from agl import ConfigError, LLMError, ToolError, sdk
from agl.testing import Raw, ScriptedLLM, ScriptedServer, tool_call
from tests.host.aids import SCOUT, Gate, echo, tools

DELEGATE = tool_call("task", subagent_type="scout", prompt="look", description="A look")


def price():
    """Price."""
    return "3"


def offered(llm):
    return [spec["function"]["name"] for spec in llm.tools]


@pytest.mark.store_contract
async def test_a_subagent_starts_fresh_and_is_paid_for_by_its_turn(start):
    llm = ScriptedLLM("Hello.", DELEGATE, "Found.", echo, cost_usd=0.01)
    h = await start(llm=llm, config=SCOUT)
    await sdk.knowledge_add("A standing note.", delivery_policy="always")
    await h.host.invoke("hi", "a")

    turn = await (await h.host.submit("find it", "a")).wait()

    assert [m["content"] for m in llm.requests[2]] == ["You scout.", "look"]
    assert (turn.answer, turn.record.usage["cost_usd"]) == ("re: Found.", 0.03)
    (edge,) = (await h.host.ledger.page(session_id="a")).items
    assert (edge.to_name, edge.what, edge.cost_usd, edge.parent_task_id) == (
        "scout",
        "A look",
        0.01,
        turn.id,
    )


async def test_a_subagent_has_only_the_tools_that_it_lists(start):
    tools(price)
    h = await start(config=SCOUT + 'tools = ["price", "calc", "task"]')

    await sdk.run_subagent("scout", "go", description="")
    assert offered(h.llm) == ["price", "calc"]
    await sdk.run_subagent("scout", "go", description="", extra_tools=[])
    assert (offered(h.llm), sdk.subagent_types()) == (["calc"], {"scout"})


@pytest.mark.parametrize(
    ("pin", "turn_model", "aux", "used"),
    [
        ("pin", "turn", "aux", "pin"),
        ("", "turn", "aux", "turn"),
        ("", None, "aux", "aux"),
        ("", None, "", "main"),
    ],
)
async def test_the_precedence_of_models(start, pin, turn_model, aux, used):
    async def step():
        """Step."""
        return await sdk.run_subagent("scout", "go", description="")

    tools(step)
    with ScriptedServer(tool_call("step"), "Found.", "Done.") as server:
        config = f'{SCOUT}model = "{pin}"\n[routing]\naux_model = "{aux}"\n[budget]'
        h = await start(llm=server.llm("main"), config=config)
        with pytest.warns() if used != "main" else contextlib.nullcontext():  # of no known price
            await h.host.invoke("go", model=turn_model)

    assert [r.json["model"] for r in server.requests] == [
        turn_model or "main",
        used,
        turn_model or "main",
    ]


async def test_every_ending_is_one_edge(start):
    h = await start("x" * 50, LLMError("down"), DELEGATE, gate := Gate(), config=SCOUT)
    assert (await sdk.run_subagent("scout", "go", description="", truncate=5)).startswith("xxxxx\n")
    with pytest.raises(ToolError, match="down"):
        await sdk.run_subagent("scout", "go", description="")
    with pytest.raises(ValueError, match="Did you mean 'scout'"):
        await sdk.run_subagent("scot", "go", description="")
    turn = await h.host.submit("go")
    await gate.reached()
    await h.host.cancel(turn.id)
    await turn.wait()

    assert [edge.outcome for edge in (await h.host.ledger.page()).items] == [
        "cancelled",
        "failed",
        "ok",
    ]


@pytest.mark.contract
async def test_a_subagent_resumes_with_its_turn(start):
    script = DELEGATE, tool_call("calc", expression="1+1"), (gate := Gate()), echo
    h = await start(*script, config=SCOUT + 'tools = ["calc"]')
    turn = await h.host.submit("go")
    await gate.reached()

    await h.restart()

    assert (await (await h.host.turns.get(turn.id)).wait()).answer == "re: re: 2"
    assert [edge.outcome for edge in (await h.host.ledger.page()).items] == ["ok"]


async def test_subagents_that_delegate_for_ever_are_stopped(start):
    def delegate(messages):
        return DELEGATE if messages[-1]["role"] == "user" else messages[-1]["content"]

    h = await start(delegate, config=SCOUT + 'tools = ["task"]\ndisallowed_tools = []')

    assert "nested 5 deep" in await h.host.invoke("go")


@pytest.mark.parametrize("begins", ["during", "after"])
async def test_work_that_a_tool_leaves_behind_outlives_its_turn(start, begins):
    left, late, slow = [], Gate(), Gate("Late.")

    async def later(work):
        if begins == "after":
            await late()
        return await work

    async def leave():
        """Leave."""
        jobs = sdk.complete("slow"), sdk.run_subagent("scout", "slow", description="")
        left.extend(asyncio.create_task(later(job)) for job in jobs)
        await (late if begins == "after" else slow).reached(2)

    tools(leave)
    h = await start(
        tool_call("leave"),
        lambda m: slow() if m[-1]["content"] == "slow" else "Done.",
        config=SCOUT,
    )
    await h.host.invoke("go")

    late.open(), slow.open()

    assert await asyncio.gather(*left) == ["Late.", "Late."]


async def test_a_completion_is_bare(start):
    with ScriptedServer("Short.") as server:
        await start(llm=server.llm())
        assert await sdk.complete("Sum up.", system="Be brief.", model_name="small") == "Short."

    (sent,) = (request.json for request in server.requests)
    assert [m["content"] for m in sent["messages"]] == ["Be brief.", "Sum up."]
    assert sent["model"] == "small" and "tools" not in sent


async def test_the_gateway_client_has_the_key_and_keeps_it_from_other_servers(start):
    with ScriptedServer(Raw({"ok": 1})) as gateway, ScriptedServer(Raw({})) as other:
        await start(llm=gateway.llm(api_key="the-key"))
        async with sdk.gateway_client(timeout=7) as client:
            assert (await client.post("/images/generations", json={})).json() == {"ok": 1}
            await client.get(other.url)

    assert (gateway.requests[0].path, client.timeout.read) == ("/v1/images/generations", 7)
    assert gateway.requests[0].headers["Authorization"] == "Bearer the-key"
    assert "Authorization" not in other.requests[0].headers


async def test_a_model_that_is_on_no_gateway_has_no_client(start):
    await start()

    with pytest.raises(ConfigError, match=r"model\.api_base"):
        sdk.gateway_client()


async def test_a_stand_in_model_leaves_the_gateway_to_the_settings(start):
    with ScriptedServer("Hello.") as server:
        await start(config=f'[model]\napi_base = "{server.url}"')

        async with sdk.gateway_client() as client:
            request = {"model": "m", "messages": [{"role": "user", "content": "Hi."}]}
            response = await client.post("/chat/completions", json=request)

    assert response.json()["choices"][0]["message"]["content"] == "Hello."


async def test_a_turn_is_told_of_the_subagents_that_it_can_run(start):
    def roles():
        """Roles."""
        return " ".join(sdk.subagent_types())

    tools(roles)
    h = await start(gate := Gate(tool_call("roles")), echo, config=SCOUT)
    turn = await h.host.submit("go")
    await gate.reached()

    (h.host.home / "agl.toml").write_text("[subagents.newcomer]")
    await h.host.reload()
    gate.open()

    assert (await turn.wait()).answer == "re: scout"


async def test_a_stand_in_that_cannot_be_changed_is_copied_or_says_what_it_needs(start):
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        model: str = "main"

        async def achat(self, messages, tools=None):
            return await ScriptedLLM(self.model).achat(messages)

    class ReadOnly:
        model, achat = property(lambda self: "main"), Frozen.achat

    await start(llm=Frozen())
    assert await sdk.complete("Who?", model_name="small") == "small"
    await start(llm=ReadOnly(), home="other")
    with pytest.raises(ConfigError, match=r"replace\(model="):
        await sdk.complete("Who?", model_name="small")
