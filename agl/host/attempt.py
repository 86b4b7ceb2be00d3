"""One attempt at a turn: a chat command, or a journaled run of the loop, under the stall guard."""

import asyncio
import contextlib
import logging
from typing import TYPE_CHECKING, Any

from agl._base import secrets
from agl._base.text import well_formed
from agl._base.threads import call_off_loop
from agl.errors import JournalError, describe
from agl.events import Event
from agl.host import background
from agl.host.current import TurnScope, bound, current_turn, off_the_record
from agl.host.engines import Message
from agl.host.feed import RECHECK_S, Feed, control_channel, patiently
from agl.host.limiter import priority
from agl.host.space import Space
from agl.host.stray import stray_cancel_fails
from agl.host.turns import Begun, Outcome
from agl.loop import Loop
from agl.run import Result, Run
from agl.store import StoreError

if TYPE_CHECKING:
    from agl.host.runtime import Runtime

log = logging.getLogger("agl.host")


class Attempt:
    """It is also a plugin of its run, which is how it sees the run's events."""

    def __init__(self, runtime: "Runtime", space: Space, begun: Begun) -> None:
        self._runtime, self._space, self._begun = runtime, space, begun
        turn = self._turn = begun.turn
        self._scope = TurnScope(
            host=runtime.host,
            id=turn.id,
            session_id=turn.session_id,
            holds=turn.session_id,
            incognito=turn.incognito,
            model=turn.model,
            kit=runtime.loader.ready,
            attempt=turn.attempts,
            active_at=runtime.clock.now(),
        )
        self._feed = Feed(space, turn)
        self._run: Run | None = None
        self._stopper = asyncio.timeout(None)
        self._stopping = False

    async def run(self) -> Outcome:
        """If the caller is cancelled, as at a shutdown, the turn is left to be resumed."""
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(bound(current_turn, self._scope))
                stack.enter_context(bound(priority, self._turn.priority))
                stack.enter_context(bound(off_the_record, self._turn.incognito))
                outcome = await self._guarded()
        except (StoreError, JournalError):  # the engine calls again, and the turn resumes
            raise
        except (Exception, SystemExit) as error:
            if self._stopping:
                reason = self._scope.stop_reason
                outcome = self._outcome("error" if reason else "canceled", error=reason)
            else:
                log.exception("The turn %s failed.", self._turn.id)
                outcome = self._outcome("error", error=secrets.scrub(describe(error)))
        finally:
            self._scope.holds = None
        await self._feed.flush()
        return outcome

    def on_run_start(self, run: Run) -> None:
        self._run = self._run or run

    def on_trace(self, event: Event) -> None:
        self._scope.active_at = self._runtime.clock.now()
        if not self._turn.stream:  # a stream has these events too, in order with its text
            self._note(event)

    async def _guarded(self) -> Outcome:
        turn, store, clock = self._turn, self._space.store, self._runtime.clock
        async with self._stopper:
            with contextlib.ExitStack() as stack:
                stack.callback(self._space.engine.listen(control_channel(turn.id), self._hear))
                self._look_for_stall()
                stack.callback(lambda: self._stop_looking())
                if turn.origin == "background":
                    reason = f"The job was stopped after {background.TIMEOUT_S} s."
                    when = clock.now() + background.TIMEOUT_S
                    stack.callback(clock.call_at(when, lambda: self._stop(reason)))
                if self._space.shared:
                    stack.callback(asyncio.create_task(self._poll_for_cancel()).cancel)
                # A request to cancel may have gone by before we listened.
                if (stored := await store.db.run(store.turns.get, turn.id)) and stored.cancel_asked:
                    return Outcome("canceled")
                return await self._command() or await self._converse()

    async def _command(self) -> Outcome | None:
        """Answer a user's `/name`. `None` leaves the turn to the model."""
        turn, store = self._turn, self._space.store
        if turn.origin != "user" or turn.task is not None or turn.prompt.lstrip()[:1] != "/":
            return None
        word, *tail = turn.prompt.split(maxsplit=1)
        name, rest = word[1:].lower(), "".join(tail).strip()
        if name == "goal":
            reply, task = await store.db.run(self._runtime.goals.command, self._space, turn, rest)
        elif (handler := self._scope.kit.commands.get(name)) is None:
            reply, task = None, turn.prompt
        elif turn.attempts > 1:
            return Outcome("error", error=f"The host stopped during {word}, which may have run.")
        else:
            with self._runtime.agents.surroundings(self._scope.kit), stray_cancel_fails():
                reply, task = await call_off_loop(handler, rest, turn.session_id), turn.prompt
        if reply is not None:
            return Outcome("pass", well_formed(str(reply)))
        await store.db.run(store.turns.change, turn, task=task)
        return None

    async def _converse(self) -> Outcome:
        turn, agents = self._turn, self._runtime.agents
        if turn.origin == "background":
            loop = await agents.for_background(self._space, self._scope)
        else:
            loop = agents.lead(self._space, self._scope)
        if turn.attempts > 1:
            self._feed.add("reset", {})
        with agents.surroundings(self._scope.kit):
            result = await self._run_loop(loop)
        self._run = result.run
        if isinstance(result.error, StoreError | JournalError):
            raise result.error
        error = secrets.scrub(describe(result.error)) if result.error else ""
        outcome = self._outcome(result.status, result.answer, error)
        outcome.pending = result.pending
        if result.status != "paused":
            outcome.verified = await self._runtime.goals.verify(self._space, turn, result)
        return outcome

    async def _run_loop(self, loop: Loop) -> Result:
        turn = self._turn
        reports = map(background.notification, self._begun.reports)
        task = "\n\n".join([*reports, turn.task or turn.prompt])
        options: dict[str, Any] = {
            "history": self._begun.history,
            "state": self._scope.state(),
            "plugins": self,
            "run_id": turn.id,
        }
        if not turn.stream:
            return await loop.arun(task, **options)
        async with contextlib.aclosing(loop.astream(task, **options)) as events:
            async for event in events:
                self._scope.active_at = self._runtime.clock.now()
                self._note(event)
        result: Result = event.data["result"]
        return result

    def _note(self, event: Event) -> None:
        if event.kind == "result" or (event.kind in ("text", "reset") and event.source.parent):
            return
        if event.kind == "text":
            self._feed.add_text(event.text)
        else:
            self._feed.add(event.kind, event.data)
        if event.kind == "tool" or self._feed.is_full:  # a resume does not tell of a tool again
            self._flush_soon()

    def _outcome(self, status: str, answer: str = "", error: str = "") -> Outcome:
        outcome = Outcome(status, answer, error)
        if run := self._run:
            outcome.usage = run.usage()
            # A prompt that got no reply may be the cause, and would then fail every later turn.
            if run.messages and (status == "canceled" or any(not u.purpose for u in run._usage)):
                outcome.messages = [m for m in run.messages if m.get("role") != "system"]
        return outcome

    def _hear(self, message: Message) -> None:
        if message["ask"] == "cancel":
            self._stop("")
        else:
            self._flush_soon()

    async def _poll_for_cancel(self) -> None:
        """Between processes, the message may be lost."""
        while True:
            await asyncio.sleep(RECHECK_S)
            turn = await patiently(self._space, self._space.store.turns.get, self._turn.id)
            if turn is None or turn.cancel_asked:
                self._stop("")

    def _flush_soon(self) -> None:
        self._runtime.spawn(self._feed.flush(), "Storing a turn's events")

    def _look_for_stall(self) -> None:
        clock, limit_s = self._runtime.clock, self._scope.kit.config.agent.stall_timeout_s
        if (when := self._scope.active_at + limit_s) > clock.now():
            self._stop_looking = clock.call_at(when, self._look_for_stall)
        else:
            self._stop_looking = lambda: None
            self._stop(
                f"The turn stalled: no model or tool activity for {limit_s:g} s. "
                "If it needs longer, raise agent.stall_timeout_s."
            )

    def _stop(self, reason: str) -> None:
        if not self._stopping:
            self._stopping, self._scope.stop_reason = True, reason
            with contextlib.suppress(RuntimeError):  # it has just ended
                self._stopper.reschedule(0)
