"""The one workflow. Each session and each key has its own, which lives while a call is due.

Temporal replays this code against the histories of running workflows, so a change to the order
of its timers and activities must go behind `workflow.patched`.
"""

import contextlib
from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

CALL = "agl.call"
SESSION, WAKE, SWEEP = "session", "wake", "sweep"
NOW = 0.0  # in the past on every clock

_EVENTS_PER_RUN = 500
_LEAST_WAIT_S = 0.25  # if Temporal's clock is ahead of a worker's, a call comes early and repeats
_RETRY = RetryPolicy(timedelta(seconds=0.2), maximum_interval=timedelta(seconds=3))


@dataclass(frozen=True)
class Slot:
    """What to call, and where. It is all that Temporal learns of the work."""

    kind: str
    name: str
    queue: str
    heartbeat_timeout_s: float
    due: float | None = None  # carried over from the workflow's last run


@workflow.defn(name="agl.slot", sandboxed=False)
class SlotWorkflow:
    @workflow.init
    def __init__(self, slot: Slot) -> None:
        self._due = slot.due

    @workflow.signal
    def request(self, when: float) -> None:
        """Of several requests, the earliest counts."""
        self._due = when if self._due is None else min(when, self._due)

    @workflow.run
    async def run(self, slot: Slot) -> None:
        while (due := self._due) is not None:
            if self._is_long():
                workflow.continue_as_new(replace(slot, due=due))
            if due <= workflow.time() or await self._sleep_until(due):
                await self._call(slot)

    async def _sleep_until(self, due: float) -> bool:
        """`False` if the sleep was cut short."""
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: self._due != due or self._is_long(), timeout=due - workflow.time()
            )
            return False
        return True

    async def _call(self, slot: Slot) -> None:
        self._due = None
        again: float | None = await workflow.execute_activity(
            CALL,
            args=[slot.kind, slot.name],
            task_queue=slot.queue,
            start_to_close_timeout=timedelta(days=365),  # the host has its own limits
            heartbeat_timeout=timedelta(seconds=slot.heartbeat_timeout_s),
            retry_policy=_RETRY,
        )
        if again is not None:
            self.request(NOW if again == NOW else max(again, workflow.time() + _LEAST_WAIT_S))

    def _is_long(self) -> bool:
        return workflow.info().get_current_history_length() > _EVENTS_PER_RUN
