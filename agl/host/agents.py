"""The loops that a host runs: the lead agent's for a turn, and a subagent's for a role."""

import asyncio
import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from agl._base import secrets
from agl._base.messages import text_of
from agl._base.text import nearest, one_line
from agl.errors import AglError, ConfigError, describe
from agl.hooks import Plugins
from agl.host import agent_tools, checks, outfit
from agl.host.config import SubagentConfig
from agl.host.current import TurnScope, bound, current_turn, is_incognito
from agl.host.kit import AnyTool, Kit
from agl.host.space import Space
from agl.loop import SYSTEM, Loop
from agl.plugins.otel import Otel
from agl.run import Paused, Run, current_run, current_site, elapsed_ms
from agl.runner import new_run
from agl.std_tools import use_egress, use_workspace
from agl.steps.act import act
from agl.steps.subagent import answer_of
from agl.store.records import Delegation
from agl.tools import Toolbox

if TYPE_CHECKING:
    from agl.host.runtime import Runtime

log = logging.getLogger("agl.host")

MAX_DEPTH = 5


class Agents:
    def __init__(self, runtime: "Runtime", plugins: Plugins) -> None:
        self._runtime = runtime
        self.outfitter = outfit.Outfitter(runtime, plugins)

    async def close(self) -> None:
        await self.outfitter.close()

    def lead(self, space: Space, turn: TurnScope) -> Loop:
        """The loop of a session's turn."""
        kit, agent = turn.kit, turn.kit.config.agent
        return Loop(
            self._runtime.models.get(turn.model),
            kit.toolbox,
            plugins=kit.lead_plugins,
            system="\n\n".join(filter(None, (agent.system or SYSTEM, agent_tools.roster(kit)))),
            name=agent.name,
            max_steps=agent.max_steps,
            journal=space.journal,
        )

    async def for_background(self, space: Space, turn: TurnScope) -> Loop:
        """The loop of a background job's turn."""
        job = await space.store.db.run(space.store.background.get, turn.id)
        assert job is not None
        turn.session_id = job.origin_session  # the session that its tools work for
        loop = self._subagent(turn.kit, self.role(turn.kit, job.subagent_type), turn.model, None)
        loop.plugins, loop.journal = turn.kit.run_plugins, space.journal
        return loop

    def role(self, kit: Kit, name: str) -> SubagentConfig:
        if checks.identifier("subagent_type", name) not in kit.subagents:
            known = ", ".join(sorted(kit.subagents)) or "none"
            raise ConfigError(
                f"There is no subagent {name!r}.{nearest(name, kit.subagents)} Known: {known}. "
                "Add one under [subagents.<name>] in agl.toml, or with register_subagent()."
            )
        return kit.subagents[name]

    async def run_subagent(
        self,
        subagent_type: str,
        prompt: str,
        description: str,
        *,
        extra_tools: Any = None,
        turn_model: str | None = None,
    ) -> str:
        """A subagent's answer. However it ends, the ledger gets one edge."""
        kit, turn = self._runtime.kit_in_use(), current_turn.get()
        parent, site = current_run.get(), current_site.get()
        role, prompt = self.role(kit, subagent_type), checks.text("prompt", prompt)
        if parent and sum(r.name.startswith("subagent:") for r in parent._lineage()) >= MAX_DEPTH:
            raise ConfigError(f"Subagents are nested {MAX_DEPTH} deep. Do this work yourself.")
        override = turn.model if turn and turn_model is None else turn_model
        loop = self._subagent(kit, role, override, extra_tools)
        if not self._inside(parent):
            loop.plugins = kit.run_plugins
        # Only what runs again after a pause or a crash can take its child up again.
        resumable = site is not None and (site.tool is None or site.tool.idempotent)
        start = (
            loop._arun_as_child
            if resumable and parent and parent.status == "running"
            else loop.arun
        )
        seen, began, outcome, cause = _FirstRun(), time.perf_counter(), "ok", ""
        try:
            with self.surroundings(kit):
                result = await start(prompt, plugins=seen, state=_state(turn))
            seen.run = result.run
            return answer_of(result)
        except Paused:
            outcome = ""
            raise
        except asyncio.CancelledError:
            cause = turn.stop_reason if turn else ""
            outcome = "failed" if cause else "cancelled"
            raise
        except Exception as error:
            outcome, cause = "failed", describe(error)
            raise
        finally:
            if outcome:
                await self._runtime.store.db.run(
                    self.record_edge,
                    incognito=is_incognito(),
                    to_name=role.name,
                    what=description,
                    session_id=turn.session_id if turn else "",
                    parent_task_id=turn.id if turn else "",
                    task_id=seen.run.id if seen.run else uuid.uuid4().hex[:8],
                    outcome=outcome,
                    error=cause,
                    duration_ms=elapsed_ms(began),
                    cost_usd=seen.run.usage()["cost_usd"] if seen.run else None,
                    origin="subagent",
                )

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> str:
        """One tool call, as a run of its own with no journal. So it cannot wait for a decision."""
        kit, parent = self._runtime.kit_in_use(), current_run.get()
        plugins = () if self._inside(parent) else (kit.run_plugins,)
        state = parent.state if parent else _state(current_turn.get())
        run = new_run(
            parent.name if parent else kit.config.agent.name, "", "", *plugins, state=state
        )
        if parent:
            run.id, run.step = parent.id, parent.step
        call = {"id": f"call_{uuid.uuid4().hex[:12]}", "name": name, "arguments": arguments}
        with self.surroundings(kit), bound(current_run, run):
            await act(run, kit.toolbox, [call])
        return text_of(run.messages[-1]["content"])

    def record_edge(self, *, incognito: bool, what: str, error: str, **fields: Any) -> None:
        """Put one of the host's own delegations in the ledger. An incognito one leaves no text."""
        runtime = self._runtime
        edge = Delegation(
            ts=runtime.clock.now(),
            from_agent=runtime.config.agent.name,
            to_kind="subagent",
            what="" if incognito else one_line(str(what)),
            error="" if incognito else one_line(secrets.scrub(error)),
            **fields,
        )
        try:
            runtime.store.ledger.add_once(edge)
        except AglError as failure:
            if runtime.store.db.in_transaction:
                raise
            log.warning("The ledger missed an edge: %s", failure)

    @contextmanager
    def surroundings(self, kit: Kit) -> Iterator[None]:
        """Where this host's tools may read, write and connect, and whose traces they make."""
        turn = current_turn.get()
        labels = Otel.scope(session_id=turn.session_id if turn else None, incognito=is_incognito())
        with use_workspace(kit.workspace), use_egress(kit.egress), labels:
            yield

    def _inside(self, run: Run | None) -> bool:
        """Whether a run started here inherits the host's plugins."""
        return run is not None and run._hooks.has(self._runtime.models)

    def _subagent(self, kit: Kit, role: SubagentConfig, model: str | None, extra: Any) -> Loop:
        offered: dict[str, AnyTool] = dict(kit.shipped_tools)
        offered |= kit.added_tools if extra is None else {t.name: t for t in Toolbox(extra)}
        allowed = [name for name in role.tools if name not in role.disallowed_tools]
        if missing := [name for name in allowed if name not in offered]:
            log.warning("The subagent %r lacks the tools %s.", role.name, ", ".join(missing))
        return Loop(
            self._runtime.models.get(role.model or model or kit.config.routing.aux_model),
            [offered[name] for name in allowed if name in offered],
            system=role.system_prompt or SYSTEM,
            name=f"subagent:{role.name}",
            max_steps=role.max_turns,
        )


class _FirstRun:
    """Keeps hold of a run, since one that is cancelled returns no result."""

    run: Run | None = None

    def on_run_start(self, run: Run) -> None:
        self.run = self.run or run


def _state(turn: TurnScope | None) -> dict[str, Any]:
    return turn.state() if turn else {"session_id": "", "incognito": is_incognito()}
