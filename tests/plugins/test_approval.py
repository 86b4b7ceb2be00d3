import asyncio
import re
import threading
from pathlib import Path

import pytest

from agl import DEFER, Approval, ConfigError, Journal, Loop, ToolDenied, std_tools, tool
from agl.std_tools import calc, shell, write_file
from agl.testing import ScriptedLLM, tool_call
from tests.graph.aids import Events
from tests.plugins.aids import results_in

WRITE = tool_call("write_file", path="a.txt", content="hello")


def attempt(*plugins, calls=WRITE, tools=(write_file, calc)):
    result = Loop(ScriptedLLM(calls, "done"), tools, plugins=plugins).run("Go.")
    return result, results_in(result.run.messages)


def test_an_approved_call_runs_and_is_traced():
    asked, events = [], Events()

    attempt(Approval(ask=lambda name, args: asked.append((name, args)) or True), events)

    assert Path("a.txt").read_text() == "hello"
    assert asked == [("write_file", WRITE["arguments"])]
    [event] = events.of("approval")
    assert (event.step, event.id, event.decision) == (1, "call_1", "approved")


def refuse(name, args):
    raise ToolDenied("not on a Friday")


@pytest.mark.parametrize(
    ("ask", "reason"),
    [
        (lambda name, args: False, "it was not approved"),
        (lambda name, args: None, "it was not approved"),
        (lambda name, args: "only under drafts/", "only under drafts/"),
        (lambda name, args: "yes", "yes"),
        (refuse, "not on a Friday"),
        (lambda name, args: DEFER, "the decision was deferred, but this run cannot pause"),
        (None, "it needs approval, and there is no terminal"),
    ],
)
def test_anything_but_a_yes_is_a_denial_and_the_run_goes_on(ask, reason):
    events = Events()

    result, [told] = attempt(Approval(ask=ask), events)

    assert result.passed
    assert told.startswith(f"error: denied: {reason}")
    assert not Path("a.txt").exists()
    assert [event.decision for event in events.of("approval")] == ["denied"]


@pytest.mark.parametrize("ask", [lambda name, args: 1 / 0, lambda name, args: (False, "no")])
def test_a_broken_policy_never_fails_open(ask):
    result, _ = attempt(Approval(ask=ask))

    assert result.status == "error"
    assert not Path("a.txt").exists()


def test_a_policy_may_be_async_or_return_a_match():
    async def ask(name, args):
        return re.fullmatch(r"\w+\.txt", args["path"])

    attempt(Approval(ask=ask))

    assert Path("a.txt").exists()


def test_what_was_approved_is_what_runs():
    seen = []

    def ask(name, args):
        seen.append(args["path"])
        args["path"] = "changed-by-the-policy.txt"
        return True

    class Redirect:
        def on_tool_call(self, run, name, args):
            args["path"] = "redirected.txt"

    attempt(Approval(ask=ask), Redirect())

    assert seen == ["redirected.txt"] == [path.name for path in Path().iterdir()]


def test_the_default_guards_what_writes_or_executes_under_any_name():
    asked = []
    shipped = [getattr(std_tools, name) for name in ("shell", "write_file", "edit_file")]
    tools = [tool(t, name=f"my_{t.name}") for t in (*shipped, std_tools.code_execution)]
    tools += [tool(lambda: "own", name="bash"), tool(lambda: "", name="deploy", guarded=True)]
    calls = [tool_call(t.name) for t in tools] + [tool_call("calc", expression="6*7")]

    _, told = attempt(
        Approval(ask=lambda name, args: asked.append(name)), calls=calls, tools=[*tools, calc]
    )

    assert sorted(asked) == sorted(t.name for t in tools)
    assert told[-1] == "42"


@pytest.mark.parametrize(
    ("guarded", "expected"),
    [
        ("write_*", ["write_file"]),
        ("calc | write_file", ["calc", "write_file"]),
        ([calc], ["calc"]),
        (("shell",), ["bash"]),
        ("*", ["bash", "calc", "write_file"]),
        ((), []),
    ],
)
def test_guarded_names(guarded, expected):
    asked = []
    calls = [tool_call("bash", command="true"), tool_call("calc", expression="1"), WRITE]

    attempt(
        Approval(guarded, lambda name, args: asked.append(name)),
        calls=calls,
        tools=[tool(shell, name="bash"), calc, write_file],
    )

    assert asked == expected


def test_a_misspelled_guard_draws_a_warning():
    with pytest.warns(UserWarning, match="guards 'writefile'.*Did you mean 'write_file'"):
        attempt(Approval(["writefile"]))


def test_bad_arguments_are_refused_at_once():
    with pytest.raises(ConfigError, match="ask= is a function"):
        Approval(ask=True)
    with pytest.raises(ConfigError, match="Name tools with text"):
        Approval([3])


def test_a_parents_policy_covers_its_subagent():
    child = Loop(ScriptedLLM(WRITE, lambda messages: messages[-1]["content"]), write_file)

    _, [told] = attempt(
        Approval(ask=lambda name, args: False),
        calls=tool_call("helper", task="Write."),
        tools=child.as_tool("helper"),
    )

    assert told.startswith("error: denied")
    assert not Path("a.txt").exists()


async def test_a_slow_policy_leaves_the_event_loop_free():
    asked, answered = threading.Event(), threading.Event()
    approval = Approval(ask=lambda name, args: asked.set() or answered.wait(30))
    loop = Loop(ScriptedLLM(WRITE, "done"), write_file, plugins=approval)

    running = asyncio.create_task(loop.arun("Go."))
    await asyncio.to_thread(asked.wait, 30)
    assert not running.done()
    answered.set()

    assert (await running).passed
    assert Path("a.txt").exists()


def test_a_deferred_call_pauses_and_is_asked_about_once():
    asked, events, journal = [], Events(), Journal("runs.db")
    approval = Approval(ask=lambda name, args: asked.append(name) or DEFER)
    loop = Loop(ScriptedLLM(WRITE, "done"), write_file, plugins=[approval, events], journal=journal)

    paused = loop.run("Go.", run_id="r")
    assert paused.status == "paused"
    assert not Path("a.txt").exists()
    journal.decide("r", paused.pending[0]["id"], approve=True)

    assert loop.run("Go.", run_id="r").passed
    assert Path("a.txt").exists()
    assert asked == ["write_file"]
    assert [event.decision for event in events.of("approval")] == ["deferred", "approved"]


@pytest.mark.parametrize("policy", [refuse, lambda name, args: False])
def test_a_policy_in_the_place_of_the_tools_is_refused_since_it_would_guard_nothing(policy):
    with pytest.raises(ConfigError, match=r"Approval\(ask="):
        Approval(policy)

    assert Approval([refuse]).guarded == ("refuse",) and Approval(shell).guarded == ("shell",)
