"""What an engine calls: the next turn of a session, and whatever is due under a key."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from agl.errors import JournalError
from agl.host.attempt import Attempt
from agl.host.current import host_in_use
from agl.host.engines import Outstanding
from agl.host.space import Space
from agl.host.turns import Begun
from agl.host.watches import next_wake

if TYPE_CHECKING:
    from agl.host.runtime import Runtime

SWEEP_S = 600
SWEEP_BATCH = 200
INCOGNITO_KEPT_S = 24 * 3600


class SpaceWork:
    def __init__(self, runtime: "Runtime", space: Space) -> None:
        self._runtime, self._space = runtime, space

    async def run_next_turn(self, session_id: str) -> float | None:
        runtime, space, db = self._runtime, self._space, self._runtime.store.db
        with self._call():
            begun = await db.run(runtime.turns.begin, space, session_id)
            if not isinstance(begun, Begun):
                return begun
            outcome = await Attempt(runtime, space, begun).run()
            return await db.run(runtime.turns.end, space, begun.turn, outcome)

    async def wake(self, key: str) -> float | None:
        runtime = self._runtime
        kind, _, name = key.partition(":")
        with self._call():
            if kind == "job":
                return await runtime.scheduler.wake(name)
            if kind == "watch":
                return await runtime.watches.wake(name)
            if kind == "report":
                await runtime.background.index_report(name)
            elif kind == "sweep":
                more = await runtime.store.db.run(self._sweep)
                return runtime.clock.now() + 1 if more else self._next_sweep()
            return None

    def outstanding(self) -> Outstanding:
        store = self._space.store
        wakes = [
            *((f"job:{job_id}", when) for job_id, when in store.jobs.fire_times()),
            *((f"watch:{watch.id}", next_wake(watch)) for watch in store.watches.starting_with("")),
            *((f"report:{job.id}", job.created_at) for job in store.background.to_index()),
            ("sweep", self._next_sweep()),
        ]
        return Outstanding(store.turns.busy_sessions(), wakes)

    @contextmanager
    def _call(self) -> Iterator[None]:
        task = asyncio.current_task()
        assert task is not None
        self._runtime.calls.add(task)
        token = host_in_use.set(self._runtime.host)
        try:
            yield
        finally:
            host_in_use.reset(token)
            self._runtime.calls.discard(task)

    def _next_sweep(self) -> float:
        """The same in every process."""
        return (self._runtime.clock.now() // SWEEP_S + 1) * SWEEP_S

    def _sweep(self) -> bool:
        """Drop a batch of the journals and events that are past retention. True if more wait."""
        store, journal, now = self._space.store, self._space.journal, self._runtime.clock.now()
        days = 0 if self._space.incognito else self._runtime.config.retention.journal_days
        store.metrics.age_out(now)
        if self._space.incognito:
            store.forget_idle_sessions(now - INCOGNITO_KEPT_S)
        old = store.turns.to_sweep(now - days * 86400, SWEEP_BATCH)
        for turn_id in old:
            try:
                journal.delete(turn_id)
            except JournalError:  # something still holds it, so the next sweep tries again
                return False
            store.turns.mark_swept(turn_id)
        return len(old) == SWEEP_BATCH
