import base64
import subprocess
import sys
from pathlib import Path

import pytest

from agl import ConfigError, Loop, Otel
from agl.testing import ScriptedLLM
from tests.plugins.otel.receiver import Receiver

PROGRAM = """
import sys
from agl import Loop, Otel
from agl.testing import ScriptedLLM
print(Loop(ScriptedLLM("ok"), plugins=Otel(sys.argv[1])).run("go").status)
"""


def traced(otel):
    return Loop(ScriptedLLM("ok"), plugins=otel).run("go").passed


def test_langfuse_needs_only_its_variables_and_gets_no_other_servers_key(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=someone-elses")
    lines = ("PUBLIC_KEY=pk-1", "SECRET_KEY=sk-2", f"HOST={receiver.url}/", "RELEASE=7")
    Path(".env").write_text("".join(f"LANGFUSE_{line}\n" for line in lines))

    assert Otel.configured() and traced(otel := Otel()) and otel.flush(30)

    path, headers = receiver.requests[0]
    assert path == "/api/public/otel/v1/traces"
    assert headers["Authorization"] == "Basic " + base64.b64encode(b"pk-1:sk-2").decode()
    assert headers["x-langfuse-ingestion-version"] == "4" and not headers["x-team"]
    assert receiver.one("invoke_agent loop").attributes["langfuse.release"] == "7"


def test_otlp_settings_are_followed(receiver):
    Path(".env").write_text(
        f"OTEL_EXPORTER_OTLP_ENDPOINT={receiver.url}/otlp\nOTEL_SERVICE_NAME=shop\n"
        "OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20abc, x-team=t\n"
    )
    assert traced(otel := Otel()) and otel.flush(30)

    path, headers = receiver.requests[0]
    assert (path, headers["Authorization"]) == ("/otlp/v1/traces", "Bearer abc")
    assert receiver.spans[0].service == "shop"


def test_with_nowhere_to_send_it_warns_and_does_nothing():
    assert not Otel.configured()
    with pytest.warns(UserWarning, match="nowhere to send"):
        otel = Otel()
    with otel.span("job") as span:
        span.output("x")
        assert traced(otel)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("LANGFUSE_PUBLIC_KEY", "pk", "Set LANGFUSE_SECRET_KEY"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4318", "must begin with http"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, name, value, message):
    monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=message):
        Otel()


def test_runs_go_on_while_the_collector_hangs(receiver):
    receiver.answering.clear()
    otel = Otel(receiver.url)
    assert traced(otel) and not otel.flush(0.1)
    assert all(traced(otel) for _ in range(200))

    receiver.answering.set()
    assert otel.flush(30) and len(receiver.named("invoke_agent loop")) >= 201


def test_a_collector_that_refuses_is_reported_once(caplog):
    with Receiver(status=401) as receiver:
        otel = Otel(receiver.url)
        assert all(traced(otel) and otel.flush(30) for _ in range(3))
    assert caplog.text.count("is not taking spans") == 1


def test_spans_are_sent_at_exit_and_a_silent_collector_cannot_hold_it(receiver):
    receiver.answering.clear()
    environment = {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
    command = [sys.executable, "-c", PROGRAM, receiver.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, env=environment)

    assert (done.returncode, done.stdout) == (0, "pass\n")
    assert "did not take the last spans" in done.stderr
    assert receiver.spans
