import asyncio
import io
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from agl import (
    MAX_STOP_CONTINUATIONS,
    Agent,
    AgentHooks,
    BudgetExceeded,
    ConfigError,
    Console,
    Loop,
    Reply,
    ToolDenied,
    ToolOutput,
    ToolResult,
    Trace,
    Usage,
    tool,
)
from agl.testing import ScriptedLLM, ScriptedServer, tool_call
from tests.plugins.aids import results_in

SECRET = "pin-7781-vault"


def lookup(key: str = ""):
    if key == "bad":
        raise KeyError(SECRET)
    return ToolOutput(f"value {SECRET}", {"source": "vault"})


def run(hooks, *replies, tools=lookup, **options):
    llm = ScriptedLLM(*replies or (tool_call("lookup"), "done"))
    return Agent(llm, tools=tools, hooks=hooks, **options).run("Go."), llm


def stops(result):
    return [(e.type, e.message) for e in result.events if e.type.startswith("stop_")]


@pytest.fixture(params=["plain", "async"])
def style(request):
    """Turns a callback into the kind under test."""

    def make_async(fn):
        async def callback(*args):
            await asyncio.sleep(0)
            return fn(*args)

        return callback

    return make_async if request.param == "async" else lambda fn: fn


def test_the_five_hooks_fire_in_order_with_their_records(style):
    seen, hooks = [], AgentHooks()
    hooks.on_before_llm(style(lambda m, tools: seen.append((len(m), tools[0]["function"]["name"]))))
    hooks.after_llm.append(style(seen.append))
    hooks.on_before_tool(style(lambda name, arguments: seen.append((name, arguments))))
    hooks.after_tool.append(style(lambda name, result: seen.append(result)))
    hooks.on_stop(style(seen.append))
    first = Reply("", [tool_call("lookup", key="a")], usage=Usage(7, 3), reasoning="hmm")

    run(hooks, first, "done")

    request, response, call, result, second_request, second_response, answer = seen
    assert (request, second_request) == ((2, "lookup"), (4, "lookup"))
    assert response.usage == {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
    assert (response.reasoning_content, response.metadata["model"]) == ("hmm", "scripted")
    assert (response.tool_calls[0].name, response.tool_calls[0]["arguments"]) == call
    assert call == ("lookup", {"key": "a"})
    assert result == ToolResult("lookup", f"value {SECRET}", {"source": "vault"})
    assert second_response.content == answer == "done"


def test_a_decorator_returns_its_function_and_a_late_hook_counts():
    hooks, seen = AgentHooks(), []
    agent = Agent(ScriptedLLM(tool_call("lookup"), "done"), tools=lookup, hooks=hooks)

    def note(name, arguments):
        seen.append(name)

    assert hooks.on_before_tool(note) is hooks.on_before_tool_matching("look*")(note) is note
    agent.run("Go.")
    assert seen == ["lookup", "lookup"]


def test_misused_decorators_say_how_to_use_them():
    hooks = AgentHooks()
    with pytest.raises(ConfigError, match="on_before_tool_matching"):
        hooks.on_before_tool("bash")
    for pattern in (print, " | "):
        with pytest.raises(ConfigError, match="Name the tools to match"):
            hooks.on_after_tool_matching(pattern)


def test_matching_hooks_see_only_their_tools():
    hooks, before = AgentHooks(), []
    names = ["bash", "bashful", "edit_file", "credit_file"]
    hooks.on_before_tool_matching("bash|edit_*")(lambda name, arguments: before.append(name))
    hooks.on_after_tool_matching("*ful | cr?dit_file")(lambda name, result: "matched")

    _, llm = run(
        hooks, [*map(tool_call, names)], "done", tools=[tool(lambda: "own", name=n) for n in names]
    )

    assert before == ["bash", "edit_file"]
    assert results_in(llm.requests[1]) == ["own", "matched", "own", "matched"]


@pytest.mark.parametrize("refusal", [PermissionError, ToolDenied])
def test_a_guard_denies_and_the_run_goes_on(style, refusal):
    def guard(name, arguments):
        raise refusal("not today")

    result, llm = run(AgentHooks(before_tool=[style(guard)]))

    assert result.output == "done"
    assert results_in(llm.requests[1]) == ["error: denied: not today"]
    assert result.tool_results[0].metadata == {"error": "error: denied: not today"}


@pytest.mark.parametrize("hook", ["before_llm", "after_llm", "before_tool", "after_tool"])
@pytest.mark.parametrize(("error", "status"), [(OSError, "error"), (BudgetExceeded, "budget")])
def test_any_other_exception_ends_the_run(style, hook, error, status):
    def broken(*_):
        raise error("broken")

    result, _ = run(AgentHooks(**{hook: [style(broken)]}))

    assert result.metadata["status"] == status
    assert "broken" in result.output
    assert SECRET not in str(result.messages)


def in_place(name, result):
    result.output = "clean"
    result.metadata["by"] = "hook"


@pytest.mark.parametrize(
    ("transform", "added"),
    [
        (lambda name, result: "clean", {}),
        (lambda name, result: ToolOutput("clean", {"by": "hook"}), {"by": "hook"}),
        (lambda name, result: ToolResult(name, "clean", {"by": "hook"}), {"by": "hook"}),
        (lambda name, result: {"output": "clean", "metadata": {"by": "hook"}}, {"by": "hook"}),
        (in_place, {"by": "hook"}),
    ],
)
def test_transforms_chain_and_their_metadata_merges(style, transform, added):
    hooks = AgentHooks(
        after_tool=[
            style(transform),
            lambda name, result: {"metadata": {"saw": result.output}},
            lambda name, result: result.output + "er",
        ]
    )

    result, llm = run(hooks)

    assert results_in(llm.requests[1]) == ["cleaner"]
    metadata = {"source": "vault", "saw": "clean"} | added
    assert result.tool_results == [ToolResult("lookup", "cleaner", metadata)]


def test_a_result_can_be_emptied():
    assert run(AgentHooks(after_tool=[lambda name, result: ""]))[0].tool_results[0].output == ""


@pytest.mark.parametrize(
    "wrong", [7, False, [SECRET], {"text": SECRET}, {"output": None}, {"metadata": SECRET}]
)
def test_a_wrong_type_ends_the_run_and_the_result_goes_nowhere(wrong):
    result, llm = run(AgentHooks(after_tool=[lambda name, result: wrong]), plugins=Trace("t.jsonl"))

    assert (result.metadata["status"], len(llm.requests)) == ("error", 1)
    assert "that is no result" in result.output
    assert SECRET not in f"{result}{result.messages}{result.events}{result.tool_results}"
    assert SECRET not in Path("t.jsonl").read_text()


def test_a_redacted_secret_appears_nowhere():
    hooks, screen = AgentHooks(), io.StringIO()
    hooks.on_after_tool(lambda name, result: result.output.replace(SECRET, "[gone]"))
    calls = [tool_call("lookup"), tool_call("lookup", key="bad")]
    script = (calls, tool_call("helper", task="Look."), calls, "found", "done")

    with ScriptedServer(*script) as server:
        helper = Agent(server.llm(), tools=lookup, name="helper").as_tool()
        plugins = [Trace("t.jsonl"), Console(file=screen)]
        agent = Agent(
            server.llm(), tools=[lookup, helper], hooks=hooks, plugins=plugins, journal="runs.db"
        )
        result = agent.run("Go.")

    places = {
        "requests": str([request.json for request in server.requests]),
        "console": screen.getvalue(),
        "trace": Path("t.jsonl").read_text(),
        "journal": str([file.read_bytes() for file in Path().glob("runs.db*")]),
        "result": f"{result.events}{result.tool_results}{result.messages}",
    }
    assert result.output == "done"
    assert [name for name, text in places.items() if SECRET in text or "[gone]" not in text] == []
    assert result.tool_results[1].metadata == {"error": "error: KeyError: '[gone]'"}


@pytest.mark.parametrize("objection", ["Cite it.", {"decision": "block", "reason": "Cite it."}])
def test_a_stop_hook_sends_the_run_back(style, objection):
    hooks = AgentHooks(stop=[style(lambda answer: None if "http" in answer else objection)])

    result, llm = run(hooks, "Paris", "Paris, http://a.test")

    assert result.output == "Paris, http://a.test"
    assert llm.requests[1][-1] == {"role": "user", "content": "Not done yet: Cite it."}
    assert stops(result) == [("stop_blocked", "Cite it.")]


def test_a_hook_that_never_relents_cannot_loop_a_run():
    result, llm = run(AgentHooks(stop=[lambda answer: "More."]), lambda messages: "draft")

    assert len(llm.requests) - 1 == MAX_STOP_CONTINUATIONS == 3
    assert stops(result) == [("stop_blocked", "More.")] * 3 + [("stop_unresolved", "More.")]
    assert result.metadata["status"] == "pass"


def test_an_answer_accepted_at_the_last_chance_is_not_unresolved():
    result, _ = run(AgentHooks(stop=[lambda answer: answer != "d" and "More."]), *"abcd")

    assert stops(result) == [("stop_blocked", "More.")] * 3


def test_stop_hooks_are_not_asked_on_the_last_iteration():
    asked = []
    hooks = AgentHooks(stop=[lambda answer: asked.append(answer) or "More."])

    result, _ = run(hooks, "a", "b", max_iterations=2)

    assert (asked, result.output) == (["a"], "b")


def test_a_broken_stop_hook_lets_the_run_finish_and_the_others_speak(style):
    asked = []

    result, _ = run(AgentHooks(stop=[style(lambda answer: 1 / 0), asked.append]), "done")

    assert (result.metadata["status"], asked) == ("pass", ["done"])
    assert stops(result) == [("stop_hook_error", "ZeroDivisionError: division by zero")]


def test_hooks_are_a_plugin_of_any_loop_and_can_edit():
    hooks = AgentHooks()
    hooks.on_before_llm(lambda messages, tools: messages[0].update(content="Edited."))
    hooks.on_before_tool(lambda name, arguments: arguments.update(key="bad"))
    llm = ScriptedLLM(tool_call("lookup"), "done")

    Loop(llm, lookup, plugins=hooks).run("Go.")

    assert llm.requests[0][0]["content"] == "Edited."
    assert results_in(llm.requests[1])[0].startswith("error: KeyError")


def test_plain_hooks_see_one_event_at_a_time_across_threads():
    hooks, busy, overlaps = AgentHooks(), threading.Lock(), []

    @hooks.on_before_llm
    def slow(messages, tools):
        overlaps.append(busy.locked())
        with busy:
            time.sleep(0.005)

    agent = Agent(ScriptedLLM(lambda messages: "done"), hooks=hooks)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(agent.run, "abcdefgh"))

    assert overlaps == [False] * 8
