import asyncio
import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agl import START, Graph, Loop, Otel, Reply, Usage, judge
from agl.testing import Raw, ScriptedLLM, ScriptedServer, tool_call

METADATA = "langfuse.observation.metadata."


def add(a: int, b: int) -> int:
    return a + b


def test_a_run_follows_the_genai_conventions(receiver):
    otel = Otel(receiver.url, service="shop")
    usage = Usage(prompt_tokens=1000, cached_tokens=800, completion_tokens=100)
    with ScriptedServer(tool_call("add", a=1, b=2), Reply("3", usage=usage)) as server:
        llm = server.llm("small", temperature=0.5, price=(2, 8, 0.5))
        result = Loop(llm, [add], name="sums", plugins=otel).run("1+2?")
    assert otel.flush(30)

    assert receiver.requests[0][0] == "/v1/traces"
    assert receiver.paths() == [
        "invoke_agent sums",
        "invoke_agent sums > chat small",
        "invoke_agent sums > chat small",
        "invoke_agent sums > execute_tool add",
    ]
    run, tool = receiver.one("invoke_agent sums"), receiver.one("execute_tool add")
    first, last = receiver.named("chat small")
    assert run.start <= first.start <= tool.start <= tool.end <= last.end <= run.end
    assert (run.service, run.attributes["agl.run.id"]) == ("shop", result.run.id)
    assert tool.attributes["gen_ai.tool.call.id"] == result.run.messages[3]["tool_call_id"]
    assert first.attributes["gen_ai.response.finish_reasons"] == ["tool_calls"]
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "small",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.cache_read.input_tokens": 800,
        "gen_ai.usage.output_tokens": 100,
    }
    assert expected.items() <= last.attributes.items()
    assert sum(json.loads(last.attributes["langfuse.observation.usage_details"]).values()) == 1100
    cost = json.loads(last.attributes["langfuse.observation.cost_details"])
    assert cost["total"] == pytest.approx(0.0016)


def test_parents_hold_across_threads_subagents_and_graphs(receiver):
    otel = Otel(receiver.url)

    def in_a_thread() -> str:
        return Loop(ScriptedLLM("ok", model="c"), name="nested").run("go").answer

    helper = Loop(ScriptedLLM("ok", model="b"), name="subagent:scout").as_tool("scout")
    calls = [tool_call("scout", task="go"), tool_call("in_a_thread")]
    critic = judge("Is it fine?", ScriptedLLM('{"passed": true}', model="j"))
    lead = Loop(ScriptedLLM(calls, "ok", model="a"), [helper, in_a_thread], evaluate=critic)
    graph = Graph("flow")
    graph.node("left", lead.as_node("go", out="draft"))
    graph.node("right", lambda state: {"x": in_a_thread()})
    graph.edge(START, "left")
    graph.edge(START, "right")

    assert graph.run({}, plugins=otel).passed
    assert otel.flush(30)

    left = "invoke_workflow flow > node left > invoke_agent loop"
    assert [path for path in receiver.paths() if " > chat " in path] == [
        f"{left} > chat a",
        f"{left} > chat a",
        f"{left} > chat j",
        f"{left} > execute_tool in_a_thread > invoke_agent nested > chat c",
        f"{left} > execute_tool scout > subagent:scout > chat b",
        "invoke_workflow flow > node right > invoke_agent nested > chat c",
    ]
    assert len({span.trace for span in receiver.spans}) == 1
    assert receiver.one("subagent:scout").attributes["gen_ai.operation.name"] == "invoke_agent"


async def test_separate_runs_are_separate_traces_even_after_a_cancel(receiver):
    otel, started = Otel(receiver.url), asyncio.Event()

    async def wait() -> None:
        started.set()
        await asyncio.Future()

    def run(name, *replies):
        return Loop(ScriptedLLM(*replies), [wait], name=name, plugins=otel).arun("go")

    cancelled = asyncio.create_task(run("cut", tool_call("wait")))
    await started.wait()
    cancelled.cancel()
    await asyncio.gather(cancelled, run("a", "ok"), run("b", "ok"), return_exceptions=True)
    await run("c", "ok")
    await run("d", "ok")
    assert otel.flush(30)

    assert len({span.trace for span in receiver.spans}) == 5
    assert receiver.one("invoke_agent cut").attributes["error.type"] == "CancelledError"
    assert receiver.one("execute_tool wait").attributes["agl.unfinished"] is True


def test_failures_and_retries_are_marked(receiver):
    otel = Otel(receiver.url)
    busy = Raw({"error": {"message": "busy"}}, 429, {"Retry-After": "0"})
    with ScriptedServer(busy, tool_call("nope"), Raw({"error": {"message": "no"}}, 400)) as server:
        Loop(server.llm(), plugins=[otel, Otel(receiver.url)]).run("go")
    assert otel.flush(30)

    run = receiver.one("invoke_agent loop")
    assert run.failed and [name for name, _ in run.events] == ["retry"]
    assert receiver.one("execute_tool nope").failed
    answered, refused = receiver.named("chat scripted")
    assert not answered.failed
    assert (refused.failed, refused.attributes["http.response.status_code"]) == (True, 400)


def test_a_span_groups_runs_and_scopes_label_them(receiver):
    otel = Otel(receiver.url, content=True)
    loop = Loop(ScriptedLLM(lambda _: "ok"), plugins=otel)
    inputs = {"topic": "tides", "api_key": "hunter2", "pages": [1]}

    with otel.span("review", input="go", inputs=inputs, tags=["a"], session_id="s1") as span:
        with Otel.scope({"step": "outer"}), Otel.scope({"step": "find"}, tags=["b"]):
            loop.run("go")
        with otel.span("inner", session_id="ignored"):
            span.output({"n": 1}, failed=True)
    with pytest.raises(KeyError), otel.span("broken"):
        raise KeyError("gone")
    assert otel.flush(30)

    root, chat = receiver.one("review"), receiver.one("chat scripted")
    assert "review > invoke_agent loop > chat scripted" in receiver.paths()
    assert root.attributes["langfuse.trace.tags"] == ["a", "b"]
    assert root.failed and root.attributes["langfuse.observation.output"] == '{"n":1}'
    assert METADATA + "step" not in root.attributes
    assert {k.removeprefix(METADATA): v for k, v in chat.attributes.items() if METADATA in k} == {
        "step": "find",
        "input_topic": "tides",
        "input_api_key": "[redacted]",
    }
    assert receiver.one("inner").attributes["session.id"] == "s1"
    assert receiver.one("broken").failed and not receiver.one("broken").parent


def test_with_the_applications_provider_spans_nest_both_ways(receiver, monkeypatch):
    provider, memory = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(memory))
    tracer, separate = provider.get_tracer("app"), Otel(receiver.url)

    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: provider)

    def query() -> None:
        tracer.start_span("SELECT").end()

    with tracer.start_as_current_span("GET /"):
        plugins = [Otel(), separate]
        Loop(ScriptedLLM(tool_call("query"), "ok"), [query], plugins=plugins).run("go")
    assert separate.flush(30)

    names = {span.context.span_id: span.name for span in memory.get_finished_spans()}
    parents = {s.name: s.parent and names[s.parent.span_id] for s in memory.get_finished_spans()}
    assert (parents["SELECT"], parents["invoke_agent loop"]) == ("execute_tool query", "GET /")
    assert "invoke_agent loop > execute_tool query" in receiver.paths()
