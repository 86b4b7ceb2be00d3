"""Replies recorded from llama.cpp's server, which was running SmolLM2-360M-Instruct."""

from pathlib import Path

import pytest

from agl import ContextOverflow, LLMError
from agl.testing import Raw, ScriptedServer

RECORDED = Path(__file__).parent / "recorded"
APIS = {"chat": "chat", "responses": "responses", "messages": "anthropic", "error": "chat"}
CALC = [("calc", {"expression": "1234 * 567"})]


def play(name, status=200, **options):
    body = (RECORDED / name).read_bytes()
    streamed = name.endswith(".sse")
    with ScriptedServer(Raw([body] if streamed else body, status)) as server:
        llm = server.llm(api=APIS[name.split("-")[0]], stream=streamed, **options)
        return llm.chat([{"role": "user", "content": "Hi."}])


def named(*patterns):
    return sorted(path.name for pattern in patterns for path in RECORDED.glob(pattern))


@pytest.mark.parametrize("name", named("*-plain.json"))
def test_a_text_reply(name):
    reply = play(name)

    assert (reply.text, reply.finish) == ("The capital of France is Paris.", "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (27, 8)


@pytest.mark.parametrize("name", named("*-tool-call.json", "*-tool-call-stream.sse"))
def test_a_tool_call(name):
    assert [(call["name"], call["arguments"]) for call in play(name).tool_calls] == CALC


@pytest.mark.parametrize("name", named("*-tool-result.json"))
def test_the_answer_after_a_tool(name):
    assert "699678" in play(name).text


@pytest.mark.parametrize(
    "name", ["chat-stream-usage.sse", "messages-stream.sse", "responses-stream.sse"]
)
def test_a_text_stream_has_its_usage(name):
    reply = play(name)

    assert reply.text.strip()
    assert reply.usage.prompt_tokens > 0 < reply.usage.completion_tokens


def test_raw_utf8_in_a_stream():
    text = play("chat-non-ascii.sse").text

    assert not text.isascii()
    assert "\ufffd" not in text


@pytest.mark.parametrize("name", named("*-length.json"))
def test_a_cut_reply_is_known_for_one_even_if_the_server_calls_it_complete(name):
    reply = play(name, max_tokens=8)

    assert reply.finish == "length"
    assert all("error" in call for call in reply.tool_calls)


@pytest.mark.parametrize(
    ("name", "status", "kind", "words"),
    [
        ("error-bad-key.json", 401, LLMError, "Invalid API Key"),
        ("error-context.json", 400, ContextOverflow, "4220 tokens"),
        ("error-context-messages.json", 400, ContextOverflow, "4220 tokens"),
        ("error-malformed-json.json", 400, LLMError, "parse error"),
        ("error-unknown-route.json", 404, LLMError, "usually ends in /v1"),
    ],
)
def test_an_error(name, status, kind, words):
    with pytest.raises(LLMError, match=words) as caught:
        play(name, status)

    assert (type(caught.value), caught.value.transient) == (kind, False)
