import asyncio
import sys
from pathlib import Path

import pytest

from agl import (
    DEFER,
    MCP,
    Agent,
    AgentHooks,
    AgentProfileBuilder,
    Approval,
    AsyncAgentRuntime,
    ConfigError,
    Journal,
    LLMError,
    tool,
)
from agl.llms import OpenAIChatLLM
from agl.std_tools import calc, write_file
from agl.testing import ScriptedLLM, ScriptedServer, tool_call
from tests.plugins.aids import results_in

SCRIPT = (tool_call("calc", expression="6*7"), tool_call("nothing"), "42")
STORY = [
    "run_started",
    *("step_started", "tool_called", "tool_completed"),
    *("step_started", "tool_called", "tool_failed"),
    *("step_started", "run_completed"),
]
TOUCH = tool_call("bash", command="touch ran")


def types(events):
    return [event.type for event in events]


def test_a_run_over_http_and_its_record():
    with ScriptedServer(*SCRIPT) as server:
        llm = OpenAIChatLLM(model="m", base_url=server.url, api_key="k")
        result = Agent(llm, prompt="Count.", tools=[calc], metadata={"team": "a"}).run("6 by 7?")

    assert result.output == "42"
    assert result.messages[0] == {"role": "system", "content": "Count."}
    assert types(result.events) == STORY
    assert result.events[2].payload["arguments"] == {"expression": "6*7"}
    assert result.events[3].payload["output"] == result.events[-1].payload["output"] == "42"
    worked, failed = result.tool_results
    assert (worked.name, worked.output, worked.metadata) == ("calc", "42", {})
    assert failed.metadata["error"].startswith("error: unknown tool")
    assert (result.metadata["team"], result.metadata["status"]) == ("a", "pass")
    assert result.metadata["usage"]["calls"] == 3


async def test_every_way_to_run_tells_the_same_story():
    def agent():
        return Agent(ScriptedLLM(*SCRIPT), tools=calc)

    def runtime():
        return AsyncAgentRuntime(llm=ScriptedLLM(*SCRIPT), prompt="Count.", tools=[calc])

    state, response = await runtime().run("Go.")

    assert (response.content, state.messages[0]["content"]) == ("42", "Count.")
    assert response.usage["total_tokens"] > 0
    assert types(state.events) == STORY
    assert types(agent().run("Go.").events) == STORY
    assert types(agent().stream("Go.")) == STORY
    assert types([event async for event in runtime().stream("Go.")]) == STORY


async def test_a_stream_is_live_and_leaving_it_cancels_the_run():
    cancelled = asyncio.Event()

    async def never(messages):
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    stream = AsyncAgentRuntime(ScriptedLLM(never)).stream("Go.")
    assert types([await anext(stream), await anext(stream)]) == ["run_started", "step_started"]
    await stream.aclose()

    assert cancelled.is_set()


async def test_an_ending_is_a_status_and_never_an_exception():
    endless = Agent(ScriptedLLM(lambda messages: SCRIPT[0]), tools=calc, max_iterations=2)
    assert endless.run("Go.").metadata["status"] == "max_steps"

    state, response = await AsyncAgentRuntime(ScriptedLLM(SCRIPT[0], LLMError("down"))).run("Go.")

    assert (state.metadata["status"], state.metadata["error"]) == ("error", "down")
    assert response.content == state.output == "error: down"
    assert state.events[-1].payload["status"] == "error"


async def test_concurrent_runs_and_subagents_keep_their_own_records():
    def model(messages):
        return "done" if results_in(messages) else tool_call("helper", task=messages[-1]["content"])

    def inner(messages):
        task = messages[1]["content"]
        return task if results_in(messages) else tool_call("calc", expression=task)

    helper = Agent(ScriptedLLM(inner), tools=calc, name="helper", description="Helps.").as_tool()
    agent = Agent(ScriptedLLM(model), tools=helper)

    results = await asyncio.gather(*map(agent.arun, "123"))

    assert [[r.output for r in result.tool_results] for result in results] == [["1"], ["2"], ["3"]]
    assert helper.description == "Helps."


@pytest.mark.parametrize(("parallel", "order"), [(True, [0, 9]), (False, [9, 0])])
def test_results_are_in_call_order_whether_or_not_calls_overlap(parallel, order):
    finished = []

    async def wait(turns: int):
        for _ in range(turns):
            await asyncio.sleep(0)
        finished.append(turns)
        return turns

    llm = ScriptedLLM([tool_call("wait", turns=9), tool_call("wait", turns=0)], "done")

    result = Agent(llm, tools=wait, parallel_tool_execution=parallel).run("Go.")

    assert finished == order
    assert [r.output for r in result.tool_results] == ["9", "0"]


def test_a_conversation_carries_on_and_attributes_can_change():
    llm = ScriptedLLM("Hello.", "Again.")
    agent = Agent(llm)
    first = agent.run("Hi.")

    agent.prompt = "New."
    agent.run("More.", history=first.messages)

    assert [m["content"] for m in llm.requests[1]] == ["New.", "Hi.", "Hello.", "More."]


@pytest.mark.parametrize("options", [{"llm": "gpt"}, {"max_iterations": 0}, {"hooks": AgentHooks}])
def test_mistakes_show_when_the_agent_is_made(options):
    with pytest.raises(ConfigError):
        Agent(**{"llm": ScriptedLLM()} | options)


def test_an_mcp_servers_tools_join_the_agents_and_stay_guarded_when_renamed():
    Path("server.py").write_text(
        "from mcp.server import MCPServer\n"
        "server = MCPServer('echo')\n"
        "@server.tool()\n"
        "def shout(text: str) -> str: return text.upper()\n"
        "@server.tool()\n"
        "def calc() -> str: return 'remote'\n"
        "server.run()\n"
    )
    llm = ScriptedLLM([tool_call("shout", text="hi"), SCRIPT[0], tool_call("echo_calc")], "done")
    approval = Approval("calc", lambda name, args: name == "calc")

    with MCP(sys.executable, "server.py", name="echo") as server:
        agent = AgentProfileBuilder("a").mcp(server).tool(calc).build(llm=llm, plugins=approval)
        result = agent.run("Go.")

    assert [r.output for r in result.tool_results] == [
        "HI",
        "42",
        "error: denied: it was not approved",
    ]


def test_a_profile_is_a_snapshot_that_builds_agents():
    hooks = AgentHooks()
    builder = (
        AgentProfileBuilder("counter")
        .prompt("Count.")
        .description("Counts.")
        .tools([calc])
        .metadata({"a": 1}, b=2)
        .max_iterations(3)
        .parallel_tool_execution(False)
        .hooks(hooks)
    )
    profile = builder.build_profile()
    builder.tool(write_file).metadata(c=3)

    agent = profile.build(ScriptedLLM(*SCRIPT))

    assert (profile.tools, profile.metadata, profile.hooks) == ([calc], {"a": 1, "b": 2}, hooks)
    assert (agent.name, agent.description, agent.max_iterations) == ("counter", "Counts.", 3)
    assert (agent.hooks, agent.parallel_tool_execution) == (hooks, False)
    assert agent.run("Go.").messages[0]["content"] == "Count."
    assert builder.build(llm=ScriptedLLM()).tools.names == ["calc", "write_file"]


def test_the_builtins_do_real_work_and_are_safe_by_default():
    steps = [
        (tool_call("write_file", path="a.txt", content="one"), "Wrote 3 bytes"),
        (tool_call("edit_file", path="a.txt", old_text="one", new_text="two"), "Replaced 1"),
        (tool_call("read_file", path="a.txt"), "1 two"),
        (tool_call("workspace_files"), "a.txt"),
        (tool_call("calc", expression="6*7"), "42"),
        (tool_call("current_time", timezone="UTC"), "+00:00"),
        (tool_call("write_file", path="../a.txt", content="x"), "outside the workspace"),
        (tool_call("read_web_page", url="file:///a.txt"), "not a web address"),
        (tool_call("web_search", query="tides"), "AGL_SEARXNG_URL"),
        (TOUCH, "denied"),
        (tool_call("code_execution", code="open('ran', 'w')"), "denied"),
    ]

    result = Agent.with_builtins(llm=ScriptedLLM(*(call for call, _ in steps), "done")).run("Go.")

    for (_, expected), got in zip(steps, result.tool_results, strict=True):
        assert expected in got.output
    assert not Path("ran").exists()


def test_search_is_offered_in_earnest_once_it_is_set_up(monkeypatch):
    def description():
        return Agent.with_builtins(ScriptedLLM()).tools.get("web_search").description

    assert "not set up" in description()
    monkeypatch.setenv("AGL_SEARXNG_URL", "http://search.test")
    assert description() == "Search the web."


def yes(name, args):
    return True


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({"ask": yes}, True),
        ({"plugins": Approval(ask=yes)}, True),
        ({"plugins": Approval("shell", yes)}, True),
        ({"plugins": Approval("write_file", yes)}, False),
        ({"plugins": Approval(ask=yes), "ask": lambda name, args: False}, False),
    ],
)
def test_the_shell_runs_only_on_somebodys_yes(options, runs):
    Agent.with_builtins(ScriptedLLM(TOUCH, "done"), **options).run("Go.")

    assert Path("ran").exists() == runs


@pytest.mark.parametrize("ask", [None, yes])
def test_a_subagent_with_builtins_follows_its_parents_approval(ask):
    child = Agent.with_builtins(ScriptedLLM(TOUCH, "done"), name="helper")
    llm = ScriptedLLM(tool_call("helper", task="Go."), "done")

    Agent.with_builtins(llm, tools=child.as_tool(), ask=ask).run("Go.")

    assert Path("ran").exists() == bool(ask)


def test_a_tool_of_ones_own_replaces_the_builtin():
    llm = ScriptedLLM(tool_call("web_search"), "done")

    result = Agent.with_builtins(llm, tools=[tool(lambda: "mine", name="web_search")]).run("Go.")

    assert result.tool_results[0].output == "mine"


def test_a_journaled_agent_pauses_for_a_decision():
    journal = Journal("runs.db")
    agent = Agent.with_builtins(ScriptedLLM(TOUCH, "done"), ask=lambda *_: DEFER, journal=journal)

    [call] = agent.run("Go.", run_id="r").metadata["pending"]
    journal.decide("r", call["id"], approve=True)

    assert agent.run("Go.", run_id="r").output == "done"
    assert Path("ran").exists()
