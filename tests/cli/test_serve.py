"""`agl serve` as a real process, with real signals."""

import asyncio
import contextlib
import json
import logging
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings

import httpx
import pytest

from agl._base import secrets
from agl.cli import _logs, main
from agl.cli._address import NOTE, announced, running_at
from agl.testing import Raw, ScriptedServer, tool_call
from tests.server.aids import never, serve_process, text_of, until

HALF_A_REPLY = Raw([b'data: {"choices": [{"delta": {"content": "Half"}}]}\n\n'], then="hang")


@pytest.fixture
def root_logger_restored():
    handlers, level = logging.root.handlers[:], logging.root.level
    with warnings.catch_warnings():
        yield
    logging.root.handlers[:] = handlers
    logging.root.setLevel(level)


async def exit_code(served):
    return await asyncio.to_thread(served.process.wait, 30)


async def test_sigterm_lets_a_turn_finish_and_the_log_is_json_without_secrets(tmp_path):
    go = threading.Event()

    async def slow(_):
        await asyncio.to_thread(go.wait, 60)
        return "Finished in time."

    async def is_draining():
        return (await api.get("/healthz")).status_code == 503

    home = tmp_path / "home"
    with ScriptedServer(slow) as model, serve_process(home, model.url) as served:
        async with served.api() as api, api.listening("/api/events"):
            await api.get(served.link)
            assert running_at(home) == served.url
            path = await api.submit("A private matter")
            await until(lambda: model.requests)
            async with api.listening(f"{path}/stream") as stream:
                served.process.send_signal(signal.SIGTERM)
                await until(is_draining)
                go.set()
                events = [event async for event in stream]
            assert await exit_code(served) == 0

    records, log = served.records(), served.log.read_text()
    assert events[-1]["data"]["answer"] == "Finished in time."
    assert {"Ready", "Stopped"} < {record["message"] for record in records}
    assert any((r["message"], r.get("status")) == ("POST " + path[:21], 202) for r in records)
    assert any((r.get("turn"), r.get("status")) == (path[22:], "pass") for r in records)
    assert not [record for record in records if record["level"] == "error"]
    assert not any(secret in log for secret in (served.token, "sk-scripted", "private matter"))
    assert running_at(home) is None


async def test_a_turn_and_its_stream_go_on_after_a_kill_and_after_a_hurried_stop(tmp_path):
    home, script = tmp_path / "home", (tool_call("calc", expression="6*7"), HALF_A_REPLY, never)
    with ScriptedServer(*script, "It is 42.") as model:
        with serve_process(home, model.url) as first:
            async with first.api() as api:
                path = await api.submit()
                with contextlib.suppress(httpx.TransportError):
                    async with api.listening(f"{path}/stream") as stream:
                        async for last_seen in stream:
                            if last_seen["kind"] == "text":
                                first.process.kill()
        assert running_at(home) is None

        with serve_process(home, model.url, "--drain-s", 600) as second:
            await until(lambda: len(model.requests) == 3)
            second.process.send_signal(signal.SIGINT)
            await until(lambda: "Stopping" in second.log.read_text())
            second.process.send_signal(signal.SIGINT)
            assert await exit_code(second) == 0

        with serve_process(home, model.url) as third:
            async with third.api() as api:
                rest = await api.streamed(path, headers={"Last-Event-ID": last_seen["id"]})

    assert third.token == first.token
    assert (rest[0]["kind"], text_of(rest)) == ("reset", "It is 42.")
    assert (rest[-1]["data"]["status"], len(model.requests)) == ("pass", 4)


@pytest.mark.usefixtures("root_logger_restored")
def test_what_keeps_it_from_starting_is_said_in_one_line(tmp_path, monkeypatch, capsys):
    def refusal(*arguments):
        assert main(["serve", *map(str, arguments)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        return line

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in refusal("--port", taken.getsockname()[1])
    assert "--drain-s" in refusal("--drain-s", "nan")
    (tmp_path / "agl.toml").write_text("[modle]\n")
    assert "Did you mean 'model'" in refusal("--home", tmp_path, "--port", 0)
    monkeypatch.setenv("AGL_PORT", "http")
    assert "AGL_PORT" in refusal()


@pytest.mark.usefixtures("root_logger_restored")
@pytest.mark.parametrize("log_format", ["text", "json"])
def test_no_text_can_forge_a_log_line_or_put_a_key_in_one(log_format, capsys):
    secrets.remember(key := "sk-only-in-the-log-test")
    _logs.start_logging(log_format)

    logging.getLogger("agl").info("Sent %s", key, extra={"session": f"a\nERROR \x1b[2J {key}"})

    (line,) = capsys.readouterr().err.splitlines()
    assert key not in line and "\x1b" not in line
    assert "Sent [key]" in (json.loads(line)["message"] if log_format == "json" else line)


def test_a_client_that_looks_for_a_server_never_keeps_one_from_being_found(tmp_path):
    looking = (
        "import pathlib, sys; from agl.cli._address import running_at; print(flush=True)\n"
        "while True: print('stale', flush=True) if running_at(pathlib.Path()) == 'dead' else None"
    )
    unannounced = 0
    with subprocess.Popen([sys.executable, "-c", looking], stdout=subprocess.PIPE) as client:
        try:
            client.stdout.readline()
            for _ in range(300):
                (tmp_path / NOTE).write_text('{"v": 1, "url": "dead"}')  # as after a kill -9
                time.sleep(0.001)
                with announced(tmp_path, "alive"):
                    unannounced += "alive" not in (tmp_path / NOTE).read_text()
        finally:
            client.kill()
        misled = client.stdout.read().count(b"stale")

    assert (unannounced, misled) == (0, 0)
