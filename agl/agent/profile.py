"""Profiles: all of an agent but its model, to be built once and used with several."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from agl.agent.agent import Agent
from agl.agent.hooks import AgentHooks
from agl.llms.call import ChatModel
from agl.loop import SYSTEM
from agl.tools.toolbox import Tools


@dataclass
class AgentProfile:
    """The arguments of an `Agent`, under the same names."""

    name: str
    prompt: str = SYSTEM
    description: str = ""
    tools: list[Tools] = field(default_factory=list)
    mcps: list[Tools] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    max_iterations: int = 20
    parallel_tool_execution: bool = True
    hooks: AgentHooks | None = None

    def build(self, llm: ChatModel, **options: Any) -> Agent:
        """An agent on `llm`. `options` are more of `Agent`'s, and beat the profile's."""
        return Agent(llm, **vars(_copy(self)) | options)


class AgentProfileBuilder:
    """Builds a profile by chained calls. Tools, servers and metadata add up; the rest replace."""

    def __init__(self, name: str) -> None:
        self._profile = AgentProfile(name)

    def prompt(self, text: str) -> Self:
        self._profile.prompt = text
        return self

    def description(self, text: str) -> Self:
        self._profile.description = text
        return self

    def tool(self, tool: Tools) -> Self:
        return self.tools([tool])

    def tools(self, tools: Iterable[Tools]) -> Self:
        self._profile.tools += tools
        return self

    def mcp(self, server: Tools) -> Self:
        return self.mcps([server])

    def mcps(self, servers: Iterable[Tools]) -> Self:
        self._profile.mcps += servers
        return self

    def metadata(self, values: Mapping[str, Any] | None = None, /, **more: Any) -> Self:
        self._profile.metadata.update(values or {}, **more)
        return self

    def max_iterations(self, count: int) -> Self:
        self._profile.max_iterations = count
        return self

    def parallel_tool_execution(self, enabled: bool = True) -> Self:
        self._profile.parallel_tool_execution = enabled
        return self

    def hooks(self, hooks: AgentHooks) -> Self:
        self._profile.hooks = hooks
        return self

    def build_profile(self) -> AgentProfile:
        """The profile so far. Later calls on the builder leave it as it is."""
        return _copy(self._profile)

    def build(self, llm: ChatModel, **options: Any) -> Agent:
        """An agent on `llm`, from the profile so far."""
        return self._profile.build(llm, **options)


def _copy(profile: AgentProfile) -> AgentProfile:
    tools, mcps, metadata = list(profile.tools), list(profile.mcps), dict(profile.metadata)
    return dataclasses.replace(profile, tools=tools, mcps=mcps, metadata=metadata)
