import io
import json
import re
import subprocess
import sys
from pathlib import Path

from agl import LLM, Console, Loop, Trace, check, default_plugins
from agl.std_tools import calc
from agl.testing import ScriptedLLM, ScriptedServer, tool_call


def lines(path="traces/run.jsonl"):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def test_the_default_plugins_trace_and_show_a_run(capsys):
    llm = ScriptedLLM(tool_call("calc", expression="6 * 7"), "six", "42", cost_usd=0.0001)
    digits = check(lambda answer: answer.isdigit() or "digits only")

    run = Loop(llm, [calc], evaluate=digits, plugins=default_plugins()).run("6 * 7?").run

    _, asked, _, answered, *_, verdict, _ = lines()
    assert {(line["v"], line["run"]) for line in lines()} == {(1, run.id)}
    assert asked["tool_calls"] == [{"name": "calc", "arguments": {"expression": "6 * 7"}}]
    assert asked.keys() >= {"step", "prompt_tokens", "completion_tokens", "reasoning_tokens", "ms"}
    assert (asked["kind"], asked["cost_usd"]) == ("llm", 0.0001)
    assert (answered["kind"], answered["name"], answered["result"]) == ("tool", "calc", "42")
    assert [verdict[key] for key in ("step", "passed", "feedback", "score")] == [3, True, "", 1]
    assert re.sub(r" +\d+ms|\d+\+\d+", " N", capsys.readouterr().out).splitlines() == [
        "┌─ loop loop [scripted]  task: '6 * 7?'",
        '│  1 llm N   N tok  $0.00010  → calc(expression="6 * 7")',
        "│    tool calc ⇒ 42",
        "│  2 llm N   N tok  $0.00010  “six”",
        "│    evaluate ✗ FAIL digits only",
        "│  3 llm N   N tok  $0.00010  “42”",
        "│    evaluate ✓ PASS",
        "└─ pass in 3 steps, N, $0.0003",
    ]


def test_the_console_says_that_a_run_is_resumed(capsys):
    loop = Loop(ScriptedLLM(OSError("down"), "hi"), plugins=Console(), journal="runs.db")

    for _ in range(2):
        loop.run("Go.", run_id="x")

    openings = [line for line in capsys.readouterr().out.splitlines() if line.startswith("┌")]
    assert ["(resumed)" in line for line in openings] == [False, True]


def test_long_text_is_cut_and_keys_are_removed(capsys):
    key = "sk-secret-0123456789"
    with ScriptedServer(f"{key} " + "x" * 5000) as server:
        Loop(server.llm(api_key=key), plugins=default_plugins()).run(f"My key is {key}")

    assert len(lines()[-1]["answer"]) == 2000
    assert key not in f"{lines()}{capsys.readouterr()}"


def test_a_key_is_removed_whole_however_it_is_spelled():
    short, long, quoted = "token-0123456789", "token-0123456789-and-more", 'pass"word\\0123456789'
    LLM("m", api_key=short, headers={"X-Api-Key": long, "X-Password": quoted})

    Loop(ScriptedLLM("ok"), plugins=Trace()).run(f"Use {quoted}")
    Loop(ScriptedLLM("ok"), plugins=Trace()).run(f"Use {long}")

    assert [line["task"] for line in lines() if "task" in line] == ["Use [key]"] * 2


def test_control_characters_and_lone_surrogates_are_shown_and_not_obeyed(capsys):
    def odd():
        return "a\ud83db\x1b[2J\u202e"

    Loop(ScriptedLLM(tool_call("odd"), "\x07\x9bdone"), [odd], plugins=default_plugins()).run(
        "\udc00"
    )

    shown = capsys.readouterr().out
    assert "a\ufffdb\\x1b[2J\\u202e" in shown
    assert shown.replace("\n", "").isprintable()
    assert lines()[-1]["status"] == "pass"


def test_a_terminal_that_is_not_utf8_still_gets_its_lines():
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii")

    assert Loop(ScriptedLLM("hi"), plugins=Console(file=terminal)).run("Go.").passed
    assert b"pass in 1 step" in terminal.buffer.getvalue()


def test_a_parent_and_child_with_the_same_plugins_write_each_event_once(capsys):
    child = Loop(ScriptedLLM("a"), name="child", plugins=default_plugins())
    llm = ScriptedLLM(tool_call("child", task="Go."), "b")

    Loop(llm, [child.as_tool()], plugins=default_plugins()).run("Go.")

    assert [line["name"] for line in lines() if line["kind"] == "run_end"] == ["child", "loop"]
    assert capsys.readouterr().out.count("│  ┌─ loop child") == 1


def test_a_trace_that_cannot_be_written_stops_the_run_before_it_spends():
    Path("traces").write_text("a file, not a folder")
    llm = ScriptedLLM("hi")

    result = Loop(llm, plugins=Trace()).run("Go.")

    assert (result.run.status, llm.requests) == ("error", [])
    assert "Cannot write the trace" in result.answer


def test_only_a_torn_line_is_lost_and_a_moved_file_is_begun_again():
    loop = Loop(ScriptedLLM(lambda _: "hi"), plugins=Trace("t.jsonl"))
    Path("t.jsonl").write_text('{"kind": "ll')
    loop.run("Go.")
    Path("t.jsonl").rename("old.jsonl")
    loop.run("Go.")

    _, *whole = Path("old.jsonl").read_text().splitlines()
    assert [json.loads(line)["kind"] for line in whole] == [
        line["kind"] for line in lines("t.jsonl")
    ]


def test_several_processes_append_whole_lines():
    program = """
from agl import Loop, Trace
from agl.testing import ScriptedLLM
loop = Loop(ScriptedLLM(lambda _: "é" * 1900), plugins=Trace())
for _ in range(100):
    loop.run("x" * 1900)
"""
    writers = [subprocess.Popen([sys.executable, "-c", program]) for _ in range(3)]

    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert len(lines()) == 3 * 100 * 4
