import dataclasses
from pathlib import Path

import pytest

from agl import ConfigError, sdk
from agl.host import Host
from agl.testing import ScriptedLLM

TEXT = '[agent]\nname = "Zoë"\n\n[model]\nmax_inflight = 4\n'


def saved(data):
    Path("home").mkdir()
    Path("home/agl.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return Host("home", ScriptedLLM())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[model]\nmax_inflite = 2", "'model.max_inflite'. Did you mean 'model.max_inflight'?"),
        ("[modle]", "Did you mean 'model'?"),
        ("[agent]\ndaily_usd = 2", "Did you mean 'budget.daily_usd'?"),
        ("max_steps = 2", "Did you mean 'agent.max_steps'?"),
        ("[Agent]", "Did you mean 'agent'?"),
        ("[budget]\nturn_usd = -1", "budget.turn_usd: Expected"),
        ("[budget]\ndaily_usd = nan", "budget.daily_usd: Expected"),
        (
            "[agent]\nmax_steps = '5'",
            "agent.max_steps: Expected `int`, got `str`. Write it without quotes.",
        ),
        ("```toml\n[agent]\n```", "Remove the ```"),
        ("[agent]\nname =\xa0'a'", "no-break spaces"),
        ("[agent]\ntools = ['memroy']", "agent.tools has no 'memroy'. Did you mean 'memory'?"),
        (
            "[knowledge]\nembeddings = 'locl'",
            "knowledge.embeddings: Invalid enum value 'locl'. Did you mean 'local'?",
        ),
        ("[subagents.a]\ntool = []", "Did you mean 'subagents.a.tools'?"),
        ("[mcp.a]\ncomand = 'x'", "Did you mean 'command'?"),
        ("[plugins]\np = true", "put [plugins.p] above its keys"),
        ("[model]\napi_key = 'sk-abc'", "Set AGL_API_KEY"),
        ("[agent\n", "line 1"),
        ("[agent]\nname = “Zoë”", "straight quotes"),
        ("a = " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:25],
)
async def test_a_mistake_names_the_file_and_the_key(text, message):
    with pytest.raises(ConfigError) as caught:
        async with saved(text):
            pass

    assert "agl.toml" in str(caught.value) and message in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_the_file_may_be_saved_as_windows_saves_it(encoding):
    async with saved(TEXT.replace("\n", "\r\n").encode(encoding)):
        assert (sdk.config().agent.name, sdk.config().model.max_inflight) == ("Zoë", 4)


async def test_the_environment_beats_the_file_and_the_result_is_read_only(monkeypatch):
    monkeypatch.setenv("AGL_MODEL_MAX_INFLIGHT", "9")
    monkeypatch.setenv("AGL_EGRESS_ALLOWED_HOSTS", "a.example, b.example")

    async with saved(TEXT) as host:
        assert host.config.model.max_inflight == 9
        assert host.config.egress.allowed_hosts == ("a.example", "b.example")
        with pytest.raises(dataclasses.FrozenInstanceError):
            host.config.model.max_inflight = 1

    monkeypatch.setenv("AGL_MODEL_MAX_INFLIGHT", "many")
    with pytest.raises(ConfigError, match="AGL_MODEL_MAX_INFLIGHT"):
        await host.__aenter__()
