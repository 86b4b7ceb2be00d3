import json
import sys
from pathlib import Path

import pytest

from agl import MCP, ConfigError
from agl.cli import main
from agl.testing import ScriptedServer, tool_call
from agl.tools.mcp.config import from_file
from tests.tools.mcp.aids import PAGER

CLEAN = '{"mcpServers": {"café": {"command": "run", "args": ["http://a//b", "8"]}}}'
EDITED = """// as an editor keeps it
{ "servers": { /* one */
  "café": {"type": "stdio", "Command": "run", "args": ["http://a//b", 8,], "autoApprove": [],},
  "old": {"command": "${NOT_SET}", "disabled": true},
}, "inputs": [] }"""


def read(content):
    Path("mcp.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    return from_file(Path("mcp.json"))


@pytest.mark.parametrize(
    "content", [CLEAN.encode("utf-8-sig"), CLEAN.encode("utf-16"), EDITED.replace("\n", "\r\n")]
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content):
    (server,) = read(content)
    assert [server] == read(CLEAN) and server.command == ("run", "http://a//b", "8")


def test_variables_come_from_settings():
    Path(".env").write_text("TEAM_TOKEN=from-the-env-file")
    entry = {"url": "https://${WHERE:-example.com}/mcp", "headers": {"X": "${env:TEAM_TOKEN}"}}
    (server,) = read(json.dumps({"mcpServers": {"a": entry}}))
    assert (server.url, server.headers) == ("https://example.com/mcp", {"X": "from-the-env-file"})
    assert "from-the-env-file" not in repr(server)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("{}", 'either a "command"'),
        ('"npx"', "must be an object"),
        ('{"comand": "x"}', "Did you mean 'command'"),
        ('{"command": "x", "args": "-y pkg"}', '"args" must be a list'),
        ('{"command": "x", "env": {"A": "${NOT_SET}"}}', r"\$\{NOT_SET\}, which is not set"),
        ('{"url": "localhost:80"}', "must begin with http"),
        ('{"url": "http://a", "type": "ws"}', "Use stdio, http or sse"),
        ('{"url": "http://a", "headers": {"A": "x\\ny"}}', "line break"),
        ('{"command": "x"}, "a": {}', "'a' is there twice"),
        ('\n{"command": "C:\\Users"}', "line 2, .* Double each backslash"),
        ("{“command”: 1}", "straight double quotes"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_a_mistake_is_named(entry, message):
    with pytest.raises(ConfigError, match=f"mcp.json.*{message}"):
        read(f'{{"mcpServers": {{"a": {entry}}}}}')


def test_a_server_is_named_for_what_it_runs():
    assert MCP("npx -y @scope/server-git@1.2").name == "server-git"
    assert MCP(sys.executable, Path("tools/notes.py")).name == "notes"
    assert MCP.from_config({"name": "off", "command": "x", "enabled": False}).tools == []


def test_agl_run_takes_the_file(monkeypatch, capsys):
    Path("conf").mkdir()
    Path("conf/pager.py").write_text(Path(PAGER).read_text())
    entry = {"command": sys.executable, "args": ["pager.py", "three"], "cwd": "."}
    Path("conf/mcp.json").write_text(json.dumps({"mcpServers": {"a": entry, "b": entry}}))
    with ScriptedServer(tool_call("b_tool2"), lambda r: r.json["messages"][-1]["content"]) as model:
        monkeypatch.setenv("AGL_BASE_URL", model.url)
        assert main(["run", "go", "--mcp", "conf/mcp.json", "--quiet"]) == 0
    assert json.loads(capsys.readouterr().out) == {"from": "three", "tool": "tool2"}
