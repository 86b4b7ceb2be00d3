"""The agent's own tools for handing work on, scheduling it, and keeping goals and watches.

A session sees and changes only the schedules and watches that it made itself.
"""

from typing import TYPE_CHECKING, Any

from agl._base.text import one_line
from agl.errors import ToolError
from agl.host import checks, goals
from agl.host.clock import iso
from agl.host.current import TurnScope, call_key, current_turn
from agl.host.kit import AnyTool, Kit
from agl.host.scheduler import session_prefix
from agl.host.verifiers import plugin_spec
from agl.tools import tool

if TYPE_CHECKING:
    from agl.host.runtime import Runtime

MAX_PER_SESSION = 100


def delegation_tools(runtime: "Runtime") -> list[AnyTool]:
    @tool(idempotent=True)
    async def task(
        subagent_type: str, prompt: str, description: str = "", background: bool = False
    ) -> str:
        """Hand a piece of work to a subagent, and get its report.

        Args:
            subagent_type: The name of one of the subagents that you were told about.
            prompt: The whole brief. The subagent sees nothing of this conversation.
            description: A few words that label the work.
            background: Return at once. The report arrives in a later turn.
        """
        if not background:
            return await runtime.agents.run_subagent(subagent_type, prompt, description or prompt)
        job = await runtime.store.db.run(
            runtime.background.spawn,
            *(prompt, subagent_type, _turn().session_id, description, f"bg-{call_key()}"),
        )
        return f"Started {job.id}. Its report will come to you; there is no need to wait."

    return [task]


def schedule_tools(runtime: "Runtime") -> list[AnyTool]:
    @tool(idempotent=True)
    def schedule_task(prompt: str, when: str, timezone: str = "") -> str:
        """Have a prompt sent to you in this conversation later, once or again and again.

        Args:
            prompt: What you will be told then. It must make sense by itself.
            when: "in 20m", an ISO 8601 time, "every 2h" (m, h or d), or cron: "0 9 * * 1-5".
            timezone: For cron or a time with no offset, such as Europe/Paris. UTC if left out.
        """
        prefix, session_id = _own_prefix(), _stored_turn().session_id
        _check_room(len(runtime.store.jobs.starting_with(prefix)), "schedules")
        job_id = prefix + call_key()[:8]
        runtime.check_engine()
        with runtime.store.transaction():  # after a crash, the first try may have fired by now
            if runtime.store.turns.has_fired(session_id, job_id):
                return "It was scheduled, and has fired."
            job = runtime.store.jobs.get(job_id) or runtime.scheduler.schedule(
                session_id, prompt, when, timezone, job_id
            )
        return f"Scheduled as {job.id.removeprefix(prefix)}. It next fires at {iso(job.next_fire)}."

    @tool(idempotent=True)
    def list_schedules() -> str:
        """List what you have scheduled in this conversation."""
        prefix = _own_prefix()
        lines = [
            f"{job.id.removeprefix(prefix)} ({job.schedule or 'once'}, next "
            f"{iso(job.next_fire) or 'now'}): {one_line(job.prompt)}"
            for job in runtime.store.jobs.starting_with(prefix)
        ]
        return "\n".join(lines) or "Nothing is scheduled."

    @tool
    def cancel_schedule(schedule_id: str) -> str:
        """Cancel something that you scheduled.

        Args:
            schedule_id: Its id, as list_schedules shows it.
        """
        if not runtime.scheduler.cancel(_own_prefix() + schedule_id):
            raise ToolError(f"There is no schedule {schedule_id!r}. Call list_schedules.")
        return f"Canceled {schedule_id}."

    return [schedule_task, list_schedules, cancel_schedule]


def goal_tools(runtime: "Runtime") -> list[AnyTool]:
    @tool(idempotent=True)
    def set_goal(condition: str, verifier: str, args: dict[str, Any] | None = None) -> str:
        """Keep working, turn after turn, until a verifier finds that a condition holds.

        Args:
            condition: The goal, in words.
            verifier: The name of one of the verifiers that you were told about.
            args: The verifier's arguments.
        """
        turn, spec = _turn(), plugin_spec(runtime, verifier, args)
        space = runtime.space(turn.incognito)
        # Replacing a goal would let the agent pick an easier one, or reset its count of turns.
        goal = runtime.goals.active(space, turn.session_id)
        if goal and (goal.condition, goal.verifier) != (condition, spec):
            raise ToolError(f"Finish or abandon the present goal first. {goals.summary(goal)}")
        return goals.summary(goal or runtime.goals.set(space, turn.session_id, condition, spec))

    @tool(idempotent=True)
    def abandon_goal(reason: str) -> str:
        """Give up this conversation's goal, because it cannot be reached.

        Args:
            reason: Why not.
        """
        turn = _turn()
        if not runtime.goals.abandon(runtime.space(turn.incognito), turn.session_id, reason):
            raise ToolError("There is no active goal.")
        return "The goal ends after this turn."

    return [set_goal, abandon_goal]


def watch_tools(runtime: "Runtime") -> list[AnyTool]:
    @tool(idempotent=True)
    def create_watch(
        condition: str,
        verifier: str,
        prompt: str,
        args: dict[str, Any] | None = None,
        on_change: bool = False,
        repeat: bool = False,
        expires_in_s: float | None = None,
    ) -> str:
        """Have a verifier check a condition in the background, and be told when it holds.

        Args:
            condition: What you are waiting for, in words.
            verifier: The name of one of the verifiers that you were told about.
            prompt: What you will be told to do then.
            args: The verifier's arguments.
            on_change: Be told whenever the verifier's evidence changes instead.
            repeat: Keep watching after it fires.
            expires_in_s: Stop watching after this many seconds.
        """
        prefix, session_id = _own_prefix(), _stored_turn().session_id
        own = runtime.store.watches.starting_with(prefix)
        _check_room(sum(watch.status == "active" for watch in own), "watches")
        watch = runtime.watches.create(
            watch_id=prefix + call_key()[:8],
            condition=condition,
            verifier=verifier,
            verifier_args=args,
            trigger="change" if on_change else "met",
            repeat=repeat,
            run_prompt=checks.text("prompt", prompt),
            run_session=session_id,
            deadline=runtime.clock.now() + expires_in_s if expires_in_s else None,
        )
        return f"Watching, as {watch.id.removeprefix(prefix)}."

    @tool(idempotent=True)
    def list_watches() -> str:
        """List the watches that you created in this conversation."""
        prefix = _own_prefix()
        lines = [
            f"{watch.id.removeprefix(prefix)} ({watch.status}): {one_line(watch.condition)}"
            f" Last check: {one_line(watch.last_reason or watch.last_evidence) or 'none'}"
            for watch in runtime.store.watches.starting_with(prefix)
        ]
        return "\n".join(lines) or "There are no watches."

    @tool
    def clear_watch(watch_id: str) -> str:
        """Remove a watch that you created.

        Args:
            watch_id: Its id, as list_watches shows it.
        """
        if not runtime.watches.clear(_own_prefix() + watch_id):
            raise ToolError(f"There is no watch {watch_id!r}. Call list_watches.")
        return f"Cleared {watch_id}."

    return [create_watch, list_watches, clear_watch]


def roster(kit: Kit) -> str:
    """The names that these tools take, for the system prompt."""
    lists = []
    if "task" in kit.chosen_tools and kit.subagents:
        lists.append(_listing("Subagents, for the task tool:", kit.subagents))
    if kit.chosen_tools.keys() & {"set_goal", "create_watch"} and kit.verifiers:
        lists.append(_listing("Verifiers, for goals and watches:", kit.verifiers))
    return "\n\n".join(lists)


def _listing(title: str, entries: dict[str, Any]) -> str:
    lines = [f"- {name}: {entry.description}".rstrip(": ") for name, entry in entries.items()]
    return "\n".join([title, *lines])


def _turn() -> TurnScope:
    if (turn := current_turn.get()) is None:
        raise ToolError("This tool works only within a session's turn.")
    return turn


def _stored_turn() -> TurnScope:
    if (turn := _turn()).incognito:
        raise ToolError("An incognito turn stores nothing, so it cannot set this up.")
    return turn


def _own_prefix() -> str:
    return session_prefix(_turn().session_id)


def _check_room(count: int, what: str) -> None:
    if count >= MAX_PER_SESSION:
        raise ToolError(f"This conversation has {count} {what} already. Remove some first.")
