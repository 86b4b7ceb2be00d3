"""Knowledge as a host's turns, its model and its plugins meet it."""

from pathlib import Path

from agl.host import Host
from agl.testing import ScriptedLLM


def host_with(*replies, settings='embeddings = "off"', home="home"):
    Path(home).mkdir(exist_ok=True)
    Path(home, "agl.toml").write_text(f"[knowledge]\n{settings}\n")
    return Host(home=home, llm=(llm := ScriptedLLM(*replies))), llm
