"""Keep a folder of documents summarized.

    agl plugin install examples/plugins/digest
    agl serve

New documents wake the agent. `/digest` sets it to work through a backlog, a few documents at a
time, until the verifier finds none left: the agent's own word does not end the loop.
"""

import asyncio
from pathlib import Path

from agl import sdk, tool
from agl.host import Registry, VerifyContext, VerifyResult, Watch

from .shelf import Shelf

WORK = "Call next_document, then save_summary. Do this for up to five documents."
LOOP = "backlog"


def register(registry: Registry) -> None:
    me, config = registry.plugin_id, registry.config
    inbox = Path(config["folder"] or sdk.plugin_store("inbox", plugin_id=me)).expanduser()
    shelf = Shelf(inbox, sdk.plugin_store("summaries", plugin_id=me))

    @tool(idempotent=True)
    def next_document() -> str:
        """Get the name and the text of a document that has no summary yet."""
        waiting = shelf.waiting()
        return f"{waiting[0]}\n\n{shelf.read(waiting[0])}" if waiting else "None is waiting."

    @tool(idempotent=True)
    async def save_summary(name: str, summary: str) -> str:
        """Save the summary of a document.

        Args:
            name: The name that next_document gave.
            summary: A few sentences that keep its names, dates and figures.
        """
        shelf.save(name, summary)
        await sdk.knowledge_add(summary, domain="digest-reports", heading=name)
        return f"Saved. {len(shelf.waiting())} to go."

    def caught_up(spec: dict, context: VerifyContext) -> VerifyResult:
        waiting = shelf.waiting()
        sdk.record_metric("waiting", len(waiting), plugin_id=me)
        return VerifyResult(
            not waiting, f"{len(waiting)} waiting", evidence=", ".join(waiting[:20])
        )

    async def start_backlog(rest: str, session_id: str) -> str:
        """Work through the documents that have no summary."""
        sdk.stop_goal_loop(plugin_id=me, loop_id=LOOP)  # a loop that has finished starts afresh
        started = sdk.start_goal_loop(
            goal="every document has a summary",
            verifier=f"{me}:caught_up",
            every=config["every"],
            prompt=WORK,
            done_prompt="Say in a sentence that the backlog is cleared.",
            plugin_id=me,
            loop_id=LOOP,
            session_id=session_id,
        )
        return started["message"]

    def retire_loop(watch: Watch) -> None:
        if watch.id == f"{me}:goal-loop:{LOOP}":
            sdk.stop_goal_loop(plugin_id=me, loop_id=LOOP)

    async def announce_arrivals() -> None:
        known: set[str] = set()
        while True:
            waiting = set(await asyncio.to_thread(shelf.waiting))
            if waiting - known:
                registry.emit("arrived", {"waiting": len(waiting)})
            known = waiting
            await asyncio.sleep(config["poll_s"])

    registry.register_tool([next_document, save_summary])
    registry.register_goal_verifier("caught_up", caught_up, "No document lacks a summary.")
    registry.register_chat_command("digest", start_backlog)
    registry.register_watch_hook(on_met=retire_loop)
    registry.register_surface(announce_arrivals, name="inbox")
    sdk.react_on(
        f"{me}.arrived",
        prompt=lambda event: f"{event['data']['waiting']} documents have no summary. {WORK}",
        job_id=f"{sdk.plugin_job_prefix(me)}arrivals",
        debounce_s=config["debounce_s"],
    )
