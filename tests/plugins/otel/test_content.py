import contextlib
import json

import pytest

from agl import START, Graph, Image, Loop, Otel, check
from agl.testing import ScriptedLLM, ScriptedServer, tool_call


def echo(text: str = "", password: str = "") -> str:
    return text


def sent_for(receiver, text, **options):
    otel = Otel(receiver.url, content=True, **options)
    llm = ScriptedLLM(tool_call("echo", text=text), text)
    assert Loop(llm, [echo], plugins=otel).run(text).passed
    assert otel.flush(30)
    return receiver.one("execute_tool echo").attributes["gen_ai.tool.call.result"]


@pytest.mark.parametrize(
    ("content", "incognito", "sent"),
    [(None, False, False), (True, True, False), (True, False, True)],
)
def test_words_leave_only_when_asked_for_and_never_incognito(receiver, content, incognito, sent):
    otel = Otel(receiver.url, content=content)

    def broken(text: str) -> str:
        raise ValueError("private-error")

    def node(state):
        state["_emit"]("tool", name="private-emitted")
        llm = ScriptedLLM(tool_call("broken", text="private-argument"), "private-answer")
        picky = check(lambda answer: "private-feedback")
        Loop(llm, [broken], evaluate=picky, max_fails=0).run("private-task")
        raise ValueError("private-node")

    graph = Graph("g")
    graph.node("n", node)
    graph.edge(START, "n")
    with (
        contextlib.suppress(KeyError),
        Otel.scope({"job": "j-17"}, incognito=incognito),
        Otel.scope(incognito=False),
        otel.span("job", input="private-input", inputs={"a": "private-key"}) as span,
    ):
        graph.run({}, plugins=otel)
        span.output("private-output")
        raise KeyError("private-raised")
    assert otel.flush(30)

    kinds = "error emitted argument answer feedback task node input key output raised"
    assert {f"private-{kind}".encode() in receiver.bytes for kind in kinds.split()} == {sent}
    assert all(s.attributes["langfuse.observation.metadata.job"] == "j-17" for s in receiver.spans)
    assert receiver.one("execute_tool broken").failed


def test_messages_have_the_conventions_shape_and_no_picture_bytes(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "True")
    otel = Otel(receiver.url)
    llm = ScriptedLLM(tool_call("echo", text="hi", password="two words"), "done")
    Loop(llm, [echo], system="", plugins=otel).run(["look", Image.from_bytes(b"GIF89a")])
    assert otel.flush(30)

    last = receiver.named("chat scripted")[-1].attributes
    user, assistant, tool = json.loads(last["gen_ai.input.messages"])
    assert [part["content"] for part in user["parts"]] == ["look", "(image)"]
    assert assistant["parts"][0]["name"] == "echo"
    assert tool["parts"] == [{"type": "tool_call_response", "id": "call_1", "response": "hi"}]
    assert json.loads(last["gen_ai.output.messages"]) == [
        {
            "role": "assistant",
            "parts": [{"type": "text", "content": "done"}],
            "finish_reason": "stop",
        }
    ]
    assert b"two words" not in receiver.bytes and b"words" not in receiver.bytes


@pytest.mark.parametrize(
    "form",
    [
        "sk-proj-{}",
        "Authorization: Bearer {}",
        "postgres://me:{}@db/x",
        'DB_PASSWORD="{}"',
        '{{"api_key": "{}"}}',
        "-----BEGIN RSA PRIVATE KEY-----\n{}",
    ],
)
def test_credentials_are_blanked(receiver, form):
    assert "[redacted]" in sent_for(receiver, "see " + form.format("Zq7" * 8))
    assert b"Zq7" not in receiver.bytes


def test_a_model_key_is_blanked_even_across_the_cut(receiver):
    with ScriptedServer() as server:
        server.llm(api_key="plain-words-as-a-key")
    sent_for(receiver, "x" * 90 + "plain-words-as-a-key" + "y" * 500, max_chars=100)
    assert b"plain-" not in receiver.bytes


def test_long_and_odd_text_is_capped_and_messages_stay_json(receiver):
    assert "[cut: " in sent_for(receiver, "a\ud83d" * 200_000, max_chars=500)
    assert len(receiver.bytes) < 30_000
    assert json.loads(receiver.named("chat scripted")[-1].attributes["gen_ai.input.messages"])


def test_your_own_redaction_applies(receiver):
    assert sent_for(receiver, "call Ada", redact=lambda t: t.replace("Ada", "X")) == "call X"
    assert b"Ada" not in receiver.bytes


def test_a_redaction_that_fails_withholds_the_text(receiver):
    assert "withheld" in sent_for(receiver, "call Ada", redact=lambda text: 1 / 0)
    assert b"Ada" not in receiver.bytes
