"""A remote A2A agent as a tool: another host, and an agent made with the SDK's own server."""

import asyncio
import contextlib
import socket

import pytest
import uvicorn
from a2a import types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from agl.host import Clock
from agl.server.running import _Uvicorn, listen
from agl.testing import HostHarness, tool_call
from tests.server.aids import GUARDED, never, serving, until

TOKEN_ENV = 'token_env = "BILLING_TOKEN"\n'
ASK = tool_call("ask_billing", message="What is owed?")


def caller(url, *replies, extra=TOKEN_ENV):
    config = (
        f'[plugins.a2a.agents.billing]\nurl = "{url}"\ndescription = "Knows invoices."\n{extra}'
    )
    return HostHarness(*replies, config=config, clock=Clock())


def last_result(messages):
    return messages[-1]["content"]


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("BILLING_TOKEN", "the-billing-agents-token")
    return "the-billing-agents-token"


async def test_each_session_has_one_remote_conversation_and_each_call_an_edge(token):
    async with (
        serving("42 euros.", "Still 42.", "Who asks?", token=token) as remote,
        caller(remote.server.url, *[ASK, last_result] * 3) as local,
    ):
        answers = [await local.host.invoke("Ask.", session) for session in ("a", "a", "b")]
        edge = (await local.host.ledger.page()).items[0]
        task = await remote.ok("GET", f"/api/runs/{edge.task_id}")
        assert len(await remote.items("/api/sessions")) == 2

    assert answers == ["42 euros.", "Still 42.", "Who asks?"]
    assert "Knows invoices." in str(local.llm.tools)
    assert (edge.to_kind, edge.to_name, edge.outcome) == ("a2a", "billing", "ok")
    assert (edge.session_id, edge.cost_usd, task["prompt"]) == ("b", None, "What is owed?")


async def test_a_remote_approval_is_left_to_the_remote_operator(token):
    async with (
        serving(tool_call("calc", expression="6*7"), "42.", config=GUARDED, token=token) as remote,
        caller(remote.server.url, ASK, last_result) as local,
    ):
        asking = asyncio.create_task(local.host.invoke("Ask."))
        (paused,) = await until(lambda: remote.items("/api/approvals"))
        await remote.host.decide(paused["id"], paused["pending"][0]["id"], approve=True)

        assert await asking == "42."


async def test_a_cancel_reaches_the_remote_task(token):
    async def edges():
        return (await local.host.ledger.page()).items

    async with serving(never, token=token) as remote, caller(remote.server.url, ASK) as local:
        polled = []
        record = remote.host.turns.record
        remote.host.turns.record = lambda turn_id: polled.append(turn_id) or record(turn_id)
        turn = await local.host.submit("Ask.")
        await until(lambda: len(polled) > 1)
        await local.host.cancel(turn.id)
        await turn.wait()

        assert await until(lambda: remote.items("/api/runs?status=canceled"))
        (edge,) = await until(edges)
        assert edge.outcome == "cancelled"


async def test_failures_reach_the_model_as_errors_and_the_ledger_as_failed(token, monkeypatch):
    async def outcome(url, **options):
        async with caller(url, ASK, last_result, **options) as local:
            answer = await local.host.invoke("Ask.")
            assert (await local.host.ledger.page()).items[0].outcome == "failed"
        assert answer.startswith("error: ")
        return answer

    async with serving(RuntimeError("Out of ink."), never, token=token) as remote:
        url = remote.server.url
        assert "Out of ink." in await outcome(url)
        assert "0.2 s" in await outcome(url, extra=f"{TOKEN_ENV}timeout_s = 0.2")
        assert "404" in await outcome(url, extra=f'{TOKEN_ENV}endpoint = "{url}/nowhere"')
        assert "401" in await outcome(url, extra="")
        assert "UNSET is not set" in await outcome(url, extra='token_env = "UNSET"')
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "failed" in await outcome(f"http://127.0.0.1:{deaf.getsockname()[1]}")


@pytest.mark.parametrize(
    ("url", "extra", "cause"),
    [
        ("billing.example", "", "http or https"),
        ("http://billing.example", 'token = "x"', "no key 'token'"),
        ("http://billing.example", 'timeout_s = "long"', "number of seconds"),
    ],
)
async def test_a_wrong_setting_is_named(url, extra, cause):
    async with caller(url, extra=extra) as local:
        assert cause in local.host.plugins.get("a2a").error


class AsksForTheYear(AgentExecutor):
    async def execute(self, context, event_queue):
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        if context.current_task is None:
            status = types.TaskStatus(state=types.TaskState.TASK_STATE_SUBMITTED)
            task = types.Task(id=context.task_id, context_id=context.context_id, status=status)
            await event_queue.enqueue_event(task)
            await updater.requires_input(updater.new_agent_message([types.Part(text="Year?")]))
        else:
            await updater.add_artifact([types.Part(text=f"Nothing in {context.get_user_input()}.")])
            await updater.complete()

    async def cancel(self, context, event_queue):
        raise NotImplementedError


@contextlib.asynccontextmanager
async def official_agent():
    """Its card gives an address that only it can reach, as a container's often does."""
    inside = types.AgentInterface(
        url="http://localhost:0/rpc", protocol_binding="JSONRPC", protocol_version="1.0"
    )
    card = types.AgentCard(name="billing", supported_interfaces=[inside])
    handler = DefaultRequestHandler(AsksForTheYear(), InMemoryTaskStore(), card)
    routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")]
    server = _Uvicorn(uvicorn.Config(Starlette(routes=routes), log_config=None))
    with listen("127.0.0.1", 0) as listener:
        await server.start(listener)
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        await server.stop()


async def test_the_model_answers_a_remote_agents_question():
    def answer(messages):
        question, _, task_id = last_result(messages).rstrip("'.").rpartition("'")
        assert question.startswith("billing asks: Year?")
        return tool_call("ask_billing", message="2027", task_id=task_id)

    async with official_agent() as url, caller(url, ASK, answer, last_result) as local:
        assert await local.host.invoke("Ask.") == "Nothing in 2027."
