import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from agl import BudgetExceeded, ConfigError, Console, LLMError, Loop, Plugins, ToolDenied, Trace
from agl.std_tools import calc
from agl.testing import ScriptedLLM, tool_call

IN_ORDER = [
    *("on_run_start", "provide_tools", "system_prompt", "on_llm_request", "on_llm_response"),
    *("on_tool_call", "transform_result", "on_tool_result", "on_llm_request", "on_llm_response"),
    *("on_evaluate", "review_answer", "on_run_end"),
]


def run_with(*plugins, tools=(calc,)):
    llm = ScriptedLLM(tool_call("calc", expression="6 * 7"), lambda _: "done")
    return Loop(llm, tools, plugins=Plugins(*plugins)).run("Go.")


def raising(error):
    def hook(*_):
        raise error

    return hook


@pytest.mark.parametrize("is_async", [False, True])
def test_hooks_fire_in_order(is_async):
    fired = []

    def hook(name):
        async def later(*_):
            fired.append(name)

        return later if is_async else lambda *_: fired.append(name)

    assert run_with(SimpleNamespace(**{name: hook(name) for name in IN_ORDER})).passed
    assert fired == IN_ORDER


def test_plugins_add_tools_and_prompt_text():
    first = SimpleNamespace(provide_tools=lambda run: [calc], system_prompt=lambda run: "One.")
    both = Plugins(first) + Plugins(SimpleNamespace(system_prompt=lambda run: "Two."))

    messages = run_with(both, tools=()).run.messages

    assert messages[0]["content"].endswith("directly.\n\nOne.\n\nTwo.")
    assert messages[3]["content"] == "42"


@pytest.mark.parametrize("hook", sorted(set(IN_ORDER) - {"review_answer"}))
@pytest.mark.parametrize(("error", "status"), [(KeyError(), "error"), (BudgetExceeded(), "budget")])
def test_a_hook_that_raises_ends_the_run(hook, error, status):
    result = run_with(SimpleNamespace(**{hook: raising(error)}))

    assert (result.run.status, result.error) == (status, error)


def test_a_denied_tool_does_not_run_and_the_run_goes_on():
    result = run_with(SimpleNamespace(on_tool_call=raising(ToolDenied("not on Sundays"))))

    assert (result.passed, result.run.messages[3]["content"]) == (
        True,
        "error: denied: not on Sundays",
    )


def test_a_redacted_result_reaches_no_observer(tmp_path, capsys):
    seen = []
    observer = SimpleNamespace(on_tool_result=lambda *given: seen.append(given[-1]))
    redactor = SimpleNamespace(transform_result=lambda run, name, args, result: "[redacted]")

    def calc(expression: str):
        return "hunter2"

    llm = ScriptedLLM(tool_call("calc", expression=""), "done")
    plugins = Plugins(observer, Trace("t.jsonl"), Console(), redactor)
    Loop(llm, [calc], plugins=plugins, journal="runs.db").run("Go.")

    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert seen == ["[redacted]"]
    assert "hunter2" not in f"{stored}{capsys.readouterr()}{llm.requests}"


@pytest.mark.parametrize("transform", [lambda *_: 5, raising(ValueError())])
def test_a_broken_transform_does_not_fail_open(transform):
    result = run_with(SimpleNamespace(transform_result=transform))

    assert result.run.status == "error"
    assert "42" not in str([message["content"] for message in result.run.messages])


def test_recover_buys_one_more_try():
    plugin = SimpleNamespace(recover=lambda run, error: True)
    down = LLMError("down")

    assert Loop(ScriptedLLM(down, "up"), plugins=plugin).run("Go.").answer == "up"
    assert Loop(ScriptedLLM(down, down, "up"), plugins=plugin).run("Go.").error is down


def test_a_child_inherits_plugins_and_none_is_called_twice():
    started = []
    plugin = SimpleNamespace(on_run_start=lambda run: started.append(run.name))
    child = Loop(ScriptedLLM("a"), name="child", plugins=plugin)

    def calc(expression: str):
        child.run("Go.")
        return Loop(ScriptedLLM("b"), name="bare").run("Go.").answer

    run_with(plugin, plugin, tools=[calc])

    assert started == ["loop", "child", "bare"]


def test_a_run_inside_a_hook_does_not_inherit_that_plugin():
    started = []

    class Reviewer:
        def on_run_end(self, run, answer):
            Loop(ScriptedLLM("fine"), name="review").run(answer)

    run_with(Reviewer(), SimpleNamespace(on_run_start=lambda run: started.append(run.name)))

    assert started == ["loop", "review"]


def test_a_plugin_sees_one_event_at_a_time_from_many_threads():
    alone, overlaps = threading.Lock(), []

    class Slow:
        def on_run_start(self, run):
            overlaps.append(alone.locked())
            with alone:
                time.sleep(0.01)

    plugin = Slow()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: run_with(plugin), range(16)))

    assert overlaps == [False] * 16


def test_a_near_miss_of_a_hook_is_named():
    class Typo:
        def on_tool_results(self, *_): ...

        def report(self): ...

    with pytest.warns(
        UserWarning, match="on_tool_results is never called.*on_tool_result"
    ) as found:
        Plugins(Typo())

    assert len(found) == 1


def test_a_class_in_place_of_a_plugin_is_refused():
    with pytest.raises(ConfigError, match=r"Trace\(\)"):
        Plugins(Trace)
