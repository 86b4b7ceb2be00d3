"""Loops on SmolLM2-360M. They are in one file so that they share a server and its prompt cache."""

import pytest

from agl import LLM, Loop, Toolbox
from agl.llms.local.models import FALLBACK_REPO
from agl.std_tools import calc

# The first test may have to download the model.
pytestmark = [pytest.mark.model, pytest.mark.timeout(600), pytest.mark.xdist_group("model")]

MODEL = f"local:{FALLBACK_REPO}"
TASK = "Use the calc tool to compute 1234 * 567."
APIS = ["chat", "responses", "anthropic"]


def calculator(api):
    return Loop(LLM(MODEL, api=api, max_tokens=80), Toolbox(calc), max_steps=3)


def assert_calculated(result):
    assert (result.run.status, result.error) == ("pass", None)
    assert [m["content"] for m in result.run.messages if m["role"] == "tool"] == ["699678"]
    assert "699678" in result.answer.replace(",", "")
    usage = result.run.usage()
    assert (usage["calls"], usage["cost_usd"]) == (2, 0)
    assert usage["prompt_tokens"] > usage["completion_tokens"] > 0


@pytest.mark.parametrize("api", APIS)
def test_the_model_calls_a_tool_and_answers_with_its_result(api):
    assert_calculated(calculator(api).run(TASK))


@pytest.mark.parametrize("api", APIS)
def test_the_answer_arrives_in_pieces_when_streamed(api):
    *events, last = calculator(api).stream(TASK)

    assert_calculated(last.result)
    pieces = [event.text for event in events if event.kind == "text"]
    assert len(pieces) > 1
    assert "".join(pieces).strip() == last.result.answer
