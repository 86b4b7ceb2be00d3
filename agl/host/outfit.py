"""Filling a kit: the tools that the settings choose, and the plugins that every run gets."""

import asyncio
import logging
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agl import std_tools
from agl._base.text import nearest
from agl._base.threads import in_thread
from agl.errors import AglError, ConfigError
from agl.hooks import DEFER, Plugins
from agl.host import agent_tools
from agl.host.config import FILE, Config
from agl.host.kit import AnyTool, Kit
from agl.host.memory import Memory, memory_tools
from agl.plugins.approval import Approval
from agl.plugins.budget import Budget
from agl.plugins.compact import Compact
from agl.plugins.otel import Otel
from agl.plugins.skills import Skills
from agl.run import Run
from agl.tools import Tool, Toolbox
from agl.tools.mcp import MCP
from agl.tools.toolbox import Tools

if TYPE_CHECKING:
    from agl.host.runtime import Runtime

log = logging.getLogger("agl.host")

FLUSH_S = 2.0
DEFAULT_TOOLS = ("memory", "task", "schedules", "goals", "watches", "calc", "time", "web")
_NEED_VERIFIER = ("set_goal", "create_watch", "list_watches", "clear_watch")


class Outfitter:
    def __init__(self, runtime: "Runtime", given: Plugins) -> None:
        self._runtime, self._given = runtime, given
        if Otel.configured() and not any(isinstance(plugin, Otel) for plugin in given):
            self._given += Otel()
        self._groups: dict[str, list[AnyTool]] = {}
        self._servers: dict[str, tuple[Mapping[str, Any], MCP]] = {}
        self._ever_connected = weakref.WeakSet[MCP]()

    def begin(self, config: Config) -> Kit:
        """A kit with all that needs no host plugin. Raises `ConfigError`, changing nothing."""
        self._groups = self._groups or self._tool_groups()
        shipped = [getattr(std_tools, name) for name in std_tools.__all__]
        own = [tool for group in self._groups.values() for tool in group]
        kit = Kit(config, subagents=dict(config.subagents), mcp_servers=dict(config.mcp))
        kit.shipped_tools = {tool.name: tool for tool in shipped + own if isinstance(tool, Tool)}
        names = DEFAULT_TOOLS if config.agent.tools is None else config.agent.tools
        kit.chosen_tools = {tool.name: tool for name in names for tool in self._named(name, kit)}
        kit.workspace = self._runtime.home / Path(config.agent.workspace).expanduser()
        try:
            kit.workspace.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(
                f"agent.workspace cannot be {kit.workspace}: {error.strerror}."
            ) from error
        gateway = self._runtime.models.gateway(config.model)
        trusted = [gateway.base_url] if gateway else []
        kit.egress = std_tools.Egress(config.egress.allowed_hosts or None, trusted)
        self._assemble(kit)  # so that no run is ever without its budget and approvals
        return kit

    async def finish(self, kit: Kit) -> None:
        """Add what depends on the host plugins. An MCP server that fails is left out."""
        useless = (() if kit.subagents else ("task",)) + (() if kit.verifiers else _NEED_VERIFIER)
        kit.chosen_tools = {n: t for n, t in kit.chosen_tools.items() if n not in useless}
        # A server that a reload drops is closed when the last turn that has its tools ends.
        self._servers = {n: s for n, s in self._servers.items() if kit.mcp_servers.get(n) == s[0]}
        for tools in await asyncio.gather(*map(self._connect, kit.mcp_servers.items())):
            for tool in tools:
                if tool.name in kit.tools:
                    log.warning("The tool %r is taken. Give its MCP server a prefix.", tool.name)
                else:
                    kit.added_tools[tool.name] = tool
        self._assemble(kit)

    async def close(self) -> None:
        await asyncio.gather(*(server.aclose() for server in self._ever_connected))
        if otel := self._runtime.kit.otel:
            await in_thread(otel.flush, FLUSH_S)

    def _assemble(self, kit: Kit) -> None:
        runtime, config = self._runtime, kit.config
        kit.toolbox = Toolbox(kit.tools.values())
        budget = Budget(config.budget.turn_usd)
        budget._setting = "budget.turn_usd"
        kit.run_plugins = Plugins(
            budget,
            runtime.models,
            Compact(),
            Approval(config.approvals.guarded, ask=_leave_to_operator),
            self._given,
            kit.plugins,
        )
        skill_dirs = [d for d in (runtime.home / "skills", *kit.skill_dirs) if d.is_dir()]
        skills = _LeadSkills(skill_dirs) if skill_dirs else None
        kit.lead_plugins = Plugins(kit.run_plugins, skills, Memory(runtime.knowledge))

    async def _connect(self, named: tuple[str, Mapping[str, Any]]) -> list[AnyTool]:
        name, entry = named
        try:
            if name not in self._servers:
                self._ever_connected.add(server := MCP.from_config(entry, name=name))
                self._servers[name] = entry, await server.aconnect()
            return self._servers[name][1].tools
        except AglError as error:
            log.error("The host goes on without these tools until a reload: %s", error)
            return []

    def _tool_groups(self) -> dict[str, list[AnyTool]]:
        runtime = self._runtime
        search = [std_tools.web_search] if std_tools.searxng_url() else []
        return {
            "memory": memory_tools(runtime.knowledge),
            "task": agent_tools.delegation_tools(runtime),
            "schedules": agent_tools.schedule_tools(runtime),
            "goals": agent_tools.goal_tools(runtime),
            "watches": agent_tools.watch_tools(runtime),
            "time": [std_tools.current_time],
            "web": [std_tools.read_web_page, *search],
            "files": [
                *(std_tools.read_file, std_tools.list_files, std_tools.search_files),
                *(std_tools.write_file, std_tools.edit_file),
            ],
        }

    def _named(self, name: str, kit: Kit) -> list[AnyTool]:
        if name == "default":
            return [tool for each in DEFAULT_TOOLS for tool in self._named(each, kit)]
        if name in self._groups:
            return self._groups[name]
        if name not in kit.shipped_tools:
            known = sorted({"default", *self._groups, *kit.shipped_tools})
            hint = nearest(name, known) or f" The choices are {', '.join(known)}."
            raise ConfigError(f"{self._runtime.home / FILE}: agent.tools has no {name!r}.{hint}")
        return [kit.shipped_tools[name]]


class _LeadSkills(Skills):
    """A subagent has only its own prompt, and the tools that it lists."""

    def provide_tools(self, run: Run) -> Tools:
        return None if run.parent else super().provide_tools(run)

    def system_prompt(self, run: Run | None) -> str | None:
        return None if run and run.parent else super().system_prompt(run)


async def _leave_to_operator(name: str, args: dict[str, Any]) -> object:
    return DEFER
