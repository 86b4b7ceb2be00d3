"""The life of a turn in the store: accepted, begun, perhaps paused, and ended.

Each step is one transaction, and what follows from an ending (the job's next fire, the goal's
next turn, a background report) is part of it. A turn left `running` by a crash is resumed from
its journal.
"""

import uuid
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agl._base.text import one_line
from agl.host import checks, history
from agl.host.current import current_turn
from agl.host.errors import Conflict, NotFound, QueueFull
from agl.host.feed import control_channel, live_channel, pause_event
from agl.host.space import Space
from agl.host.verifiers import VerifyResult
from agl.store.records import BackgroundJob, GoalState, TurnRecord

if TYPE_CHECKING:
    from agl.host.runtime import Runtime

MAX_WAITING_IN_SESSION = 1000
MAX_WAITING = 20_000
MAX_INTERRUPTIONS = 50  # so that a turn which kills its process does not do so for ever


@dataclass(slots=True)
class Outcome:
    """How one attempt at a turn came out."""

    status: str
    answer: str = ""
    error: str = ""
    pending: list[dict[str, Any]] = field(default_factory=list)
    usage: dict[str, Any] = field(default_factory=dict)
    messages: list[dict[str, Any]] | None = None  # the session's history from now on
    verified: tuple[GoalState, VerifyResult] | None = None


@dataclass(frozen=True, slots=True)
class Begun:
    """A turn that this process may now run, and what it starts from."""

    turn: TurnRecord
    history: list[dict[str, Any]]
    reports: list[BackgroundJob]


class Turns:
    """Every method blocks on the store, and none awaits."""

    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime

    def find(self, turn_id: str) -> TurnRecord | None:
        found = (space.store.turns.get(turn_id) for space in self._runtime.spaces)
        return next(filter(None, found), None)

    def get(self, turn_id: str) -> TurnRecord:
        if (turn := self.find(turn_id)) is None:
            raise NotFound(f"There is no turn {checks.shown(turn_id)}.")
        return turn

    def refuse_to_wait_in(self, session_id: str) -> None:
        """A turn that waited for a later one of its own session would wait for ever."""
        turn = current_turn.get()
        if turn and turn.host is self._runtime.host and turn.holds == session_id:
            raise Conflict(
                f"This code runs in a turn of {session_id!r}, so it cannot wait for the next one. "
                "Use host.submit or sdk.run_in_session."
            )

    def accept(self, session_id: str, prompt: str, **fields: Any) -> TurnRecord:
        """Store a user's turn, unless its idempotency key has been seen or the queue is full."""
        store, key = self._runtime.space(fields["incognito"]).store, fields["idempotency_key"]
        self._runtime.check_engine()
        with store.transaction(session_id):
            if key and (earlier := store.turns.with_key(session_id, key)):
                if earlier.prompt != prompt:
                    raise Conflict(f"The key {key!r} was used for another prompt. Send a new key.")
                return earlier
            waiting = store.turns.count_unfinished()
            if waiting >= MAX_WAITING or (
                waiting >= MAX_WAITING_IN_SESSION
                and store.turns.count_unfinished(session_id) >= MAX_WAITING_IN_SESSION
            ):
                raise QueueFull(f"{waiting:,} turns are waiting. Try again when some have ended.")
            return self.add(session_id, prompt, **fields)

    def add(self, session_id: str, prompt: str, *, turn_id: str = "", **fields: Any) -> TurnRecord:
        """Put a turn at the end of its session's queue."""
        turn_id = turn_id or f"turn-{uuid.uuid4().hex[:16]}"
        turn = TurnRecord(turn_id, session_id, prompt, self._runtime.clock.now(), **fields)
        space = self._runtime.space(turn.incognito)
        if turn.incognito and (stored := self._runtime.store.sessions.get(session_id)):
            turn.after_seq = stored.last_seq
        with space.store.transaction():
            space.store.turns.add(turn)
            if turn.origin != "background":
                space.store.sessions.touch(turn, one_line(prompt, 80))
            self._announce(space, turn)
            space.store.db.after_commit(lambda: space.engine.run_session(session_id))
        return turn

    def withdraw(self, turn: TurnRecord) -> None:
        """Remove a turn that has not begun and that nobody needs any more."""
        space = self._runtime.space(turn.incognito)
        space.store.turns.delete(turn.id)
        turn.status = "canceled"
        self._announce(space, turn)

    def begin(self, space: Space, session_id: str) -> Begun | float | None:
        """Take the turn that holds the session, or say when to ask again."""
        store, now = space.store, self._runtime.clock.now()
        rival = self._other(space).store.turns.head(session_id)
        with store.transaction(session_id):
            if (turn := store.turns.head(session_id)) is None:
                return None
            if rival and turn.attempts == 0 and _comes_first(rival, turn):
                # The rival's end wakes us, unless it ends in another process.
                return now + 1 if space.incognito else None
            if turn.cancel_asked:
                self._close(space, turn, Outcome("canceled"))
                return now
            interruptions = turn.interruptions + (turn.status == "running")
            if interruptions >= MAX_INTERRUPTIONS:
                error = f"The turn was interrupted {interruptions} times. The log has the causes."
                self._close(space, turn, Outcome("error", error=error))
                return now
            if turn.status == "paused" and (undecided := space.journal.pending(turn.id)):
                if turn.decide_by and now < turn.decide_by:
                    return turn.decide_by
                for call in undecided:
                    reason = "nobody decided in time"
                    space.journal.decide(turn.id, call["id"], approve=False, reason=reason)
            reports = store.background.reports_for(turn)
            if turn.attempts == 0 and not self._is_needed(space, turn, reports):
                store.background.take_back_reports(turn)
                self.withdraw(turn)
                return now
            store.turns.change(
                turn,
                status="running",
                attempts=turn.attempts + 1,
                interruptions=interruptions,
                pending=[],
                decide_by=None,
                started_at=turn.started_at or now,
            )
            self._announce(space, turn)
        messages = store.sessions.history(session_id)
        if messages is None and space.incognito:  # it branches off from what is stored
            messages = self._runtime.store.sessions.history(session_id)
        return Begun(turn, messages or [], reports)

    def end(self, space: Space, attempt: TurnRecord, outcome: Outcome) -> float | None:
        """Store an attempt's outcome, unless a later one has begun. Says when to go on."""
        store, now = space.store, self._runtime.clock.now()
        with store.transaction(attempt.session_id):
            turn = store.turns.get(attempt.id)
            if turn is None or (turn.status, turn.attempts) != ("running", attempt.attempts):
                return now
            if outcome.messages is not None and turn.origin != "background":
                kept = history.recent(outcome.messages, self._runtime.config.agent.history_chars)
                store.sessions.save_history(turn.session_id, kept)
                turn.saved = True
            if outcome.status == "paused" and not turn.cancel_asked:
                store.turns.change(
                    turn,
                    status="paused",
                    pending=outcome.pending,
                    usage=outcome.usage,
                    saved=turn.saved,
                    decide_by=now + self._runtime.config.approvals.timeout_s,
                )
                # Stored with the status, so that a reader who sees it can decide at once.
                store.turns.add_events(turn, [pause_event(turn)])
                self._announce(space, turn)
                return turn.decide_by
            if outcome.status == "paused":
                outcome = Outcome("canceled", usage=outcome.usage)
            self._close(space, turn, outcome)
            return now if store.turns.head(turn.session_id) else None

    def cancel(self, turn_id: str) -> bool:
        """End a turn that waits, or ask the process that runs it to stop."""
        if (found := self.find(turn_id)) is None:
            return False
        space = self._runtime.space(found.incognito)
        with space.store.transaction():
            turn = space.store.turns.get(turn_id)
            if turn is None or turn.finished_at is not None:
                return False
            if turn.status == "running":
                space.store.turns.change(turn, cancel_asked=True)
            else:
                self._close(space, turn, Outcome("canceled"))
        space.engine.publish(control_channel(turn_id), {"ask": "cancel"})
        space.engine.run_session(turn.session_id)
        return True

    def decide(self, turn_id: str, call_id: str, approve: bool, reason: str) -> None:
        """Journal one decision. The last that a turn waits for puts it back in the queue."""
        space = self._runtime.space(self.get(turn_id).incognito)
        self._runtime.check_engine()
        with space.store.transaction():
            turn = space.store.turns.get(turn_id)
            if turn is None or turn.status != "paused":
                raise Conflict(f"The turn {turn_id} is not waiting for a decision.")
            # The store's list counts, so a decision that a crash left half made can be repeated.
            if call_id not in (ids := [call["id"] for call in turn.pending]):
                raise NotFound(
                    f"No call {checks.shown(call_id)} waits. These do: {', '.join(ids)}."
                )
            if any(call["id"] == call_id for call in space.journal.pending(turn_id)):
                space.journal.decide(turn_id, call_id, approve=approve, reason=reason)
            elif space.journal.records(turn_id)[f"decision:{call_id}"]["approve"] != approve:
                raise Conflict(f"The call {call_id} was decided the other way, and that is final.")
            rest = space.journal.pending(turn_id)
            space.store.turns.change(turn, pending=rest, status="paused" if rest else "queued")
            self._announce(space, turn)
        space.engine.run_session(turn.session_id)

    def _close(self, space: Space, turn: TurnRecord, outcome: Outcome) -> None:
        space.store.turns.change(
            turn,
            status=outcome.status,
            answer=outcome.answer,
            error=outcome.error,
            usage=outcome.usage or turn.usage,
            pending=[],
            decide_by=None,
            saved=turn.saved,
            finished_at=self._runtime.clock.now(),
        )
        if not turn.saved:
            space.store.background.take_back_reports(turn)
        self._runtime.scheduler.turn_ended(turn)
        self._runtime.background.turn_ended(space, turn)
        if outcome.verified:
            self._runtime.goals.turn_ended(space, turn, *outcome.verified)
        self._announce(space, turn)

    def _is_needed(self, space: Space, turn: TurnRecord, reports: list[BackgroundJob]) -> bool:
        """The reason for one of the host's own turns may have gone while it waited."""
        if turn.origin == "goal":
            return self._runtime.goals.active(space, turn.session_id) is not None
        return turn.origin != "nudge" or bool(reports)

    def _other(self, space: Space) -> Space:
        return self._runtime.space(not space.incognito)

    def _announce(self, space: Space, turn: TurnRecord) -> None:
        status, other = turn.status, self._other(space)

        def announce() -> None:
            space.engine.publish(live_channel(turn.id), {"status": status})
            self._runtime.bus.notice("turn", id=turn.id, session_id=turn.session_id, status=status)
            ended = status not in ("queued", "running", "paused")
            if ended and other.store.turns.head(turn.session_id):
                other.engine.run_session(turn.session_id)

        space.store.db.after_commit(announce)


def _comes_first(rival: TurnRecord, turn: TurnRecord) -> bool:
    """The order of two turns of one session, of which just one is incognito."""
    if rival.attempts:
        return True
    return rival.after_seq < turn.seq if rival.incognito else rival.seq <= turn.after_seq
