"""The harness does its job. Nothing here is timed, and no peer is installed."""

import json
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import anthropic
import openai
import pytest

from benchmarks import report, script, workloads
from benchmarks.__main__ import PAGE, SUITES, main
from benchmarks.environments import Environment, Failed
from benchmarks.lab import Lab

TOOL = {"name": "lookup", "parameters": {"type": "object"}}


def this_python(name):
    if name == "agno":
        raise Failed("no such package")
    return Environment(Path(sys.executable), name)


@pytest.fixture(scope="module")
def shared_lab():
    with Lab(this_python, ["floor", "agl", "agno"], quick=True) as lab:
        yield lab


@pytest.fixture
def lab(shared_lab):
    shared_lab.failures.clear()
    return shared_lab


def test_the_floor_does_the_work(lab):
    found = lab.measure("floor", workloads.step, steps=3, size=100, seconds=0)

    assert (lab.failures, found["cpu_s"] > 0, found["peak_bytes"] > 1e6) == ([], True, True)


def test_a_contestant_that_fails_has_no_figure_and_meets_no_target(lab):
    broken = lab.measure("floor", workloads.step, steps=0, seconds=0)
    absent = lab.measure("agno", workloads.step, steps=3)

    assert [failure.split()[0] for failure in lab.failures] == ["floor", "agno"]
    assert (
        report.at_most(broken["cpu_s"], 1) == report.at_least(absent["cpu_s"], 0) == "not measured"
    )


@pytest.mark.parametrize(
    "results", [{2: script.lookup(2, 50)}, {1: "record 1 [cut]", 2: script.lookup(2, 50)}]
)
def test_a_history_with_a_result_left_out_or_cut_is_refused(lab, results):
    messages = [
        {"role": "system", "content": script.SYSTEM},
        {"role": "user", "content": script.task(steps=3, result_bytes=50)},
        *({"role": "tool", "tool_call_id": f"call_{n}", "content": r} for n, r in results.items()),
    ]
    body = json.dumps({"messages": messages, "tools": [TOOL]}).encode()

    with pytest.raises(HTTPError) as refusal:
        urlopen(f"{lab.url()}/chat/completions", body)
    assert b"tool result" in refusal.value.read()


def test_the_official_clients_read_the_scripted_streams(lab):
    ask = [{"role": "user", "content": script.task(steps=2, pieces=3)}]
    client = openai.OpenAI(base_url=lab.url(), api_key="none")
    with client.responses.stream(
        model="m", instructions=script.SYSTEM, input=ask, tools=[{"type": "function", **TOOL}]
    ) as stream:
        arguments = json.loads(stream.get_final_response().output[0].arguments)

    client = anthropic.Anthropic(base_url=lab.url().removesuffix("/v1"), api_key="none")
    with client.messages.stream(
        model="m", system=script.SYSTEM, messages=ask, tools=[TOOL], max_tokens=9
    ) as stream:
        assert stream.get_final_message().content[0].input == arguments == {"text": "word" * 3}


def test_a_miss_is_called_a_miss():
    assert (report.at_least(4, 4), report.at_least(3.99, 4)) == ("met", "**missed**")
    assert (report.at_most(1.3, 1.3), report.at_most(1.31, 1.3)) == ("met", "**missed**")


@pytest.mark.parametrize("suite", SUITES)
def test_each_suite_rewrites_only_its_own_part_of_the_page(suite):
    page = PAGE.read_text("utf-8")

    once = report.rewrite(page, suite, "| first |")

    assert report.rewrite(once, suite, "| second |") == once.replace("| first |", "| second |")
    assert once.count("<!--") == page.count("<!--")


@pytest.mark.parametrize("flags", [["--quick"], ["--contestants", "agl"]])
def test_only_a_full_run_is_published(flags, capsys):
    with pytest.raises(SystemExit):
        main(["--write", *flags])
    assert "full runs only" in capsys.readouterr().err
