"""Background jobs: a subagent works on its own, and its report comes back exactly once.

A job runs as the only turn of a session named after it, so it is journaled, resumed, paused for
approval and cancelled like any turn.
"""

import re
import uuid
from dataclasses import replace
from typing import TYPE_CHECKING

from agl._base.text import cut, one_line
from agl.host import checks
from agl.host.current import current_turn, is_incognito
from agl.host.errors import QueueFull
from agl.host.space import Space
from agl.knowledge.chunks import MAX_CONTENT_CHARS
from agl.store.records import BackgroundJob, TurnRecord

if TYPE_CHECKING:
    from agl.host.runtime import Runtime

AT_ONCE = 3
MAX_UNFINISHED = 1000
TIMEOUT_S = 1800
REPORT_CHARS = 3000
INDEX_FROM_CHARS = 800
TOGETHER_S = 5  # outside a turn, jobs spawned this close together share a nudge

NUDGE = "Background work has ended. Read the reports above, and act on them or pass them on."
_OUR_TAG = re.compile(r"<(?=\s*/?\s*(?:task-notification|report)\b)", re.IGNORECASE)
_ENDINGS = {"pass": ("completed", "ok"), "canceled": ("canceled", "cancelled")}


def notification(job: BackgroundJob) -> str:
    """What the origin's next turn reads. No text in it can close one of its tags."""
    fields = {
        "id": job.id,
        "subagent": job.subagent_type,
        "description": job.description,
        "status": job.status,
        "report": cut(job.report, REPORT_CHARS),
    }
    lines = [f"<{name}>{_OUR_TAG.sub('&lt;', text)}</{name}>" for name, text in fields.items()]
    return "\n".join(["<task-notification>", *lines, "</task-notification>"])


class Background:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime

    def spawn(
        self,
        prompt: str,
        subagent_type: str,
        origin_session: str,
        label: str | None,
        job_id: str = "",
    ) -> BackgroundJob:
        """Store a job, and start it if there is room. A `job_id` that exists starts nothing."""
        runtime, turn = self._runtime, current_turn.get()
        prompt = checks.text("prompt", prompt)
        label = checks.text("label", label, optional=True).strip()
        job = BackgroundJob(
            id=job_id or f"bg-{uuid.uuid4().hex[:12]}",
            origin_session=checks.identifier("origin_session", origin_session),
            subagent_type=runtime.agents.role(runtime.kit_in_use(), subagent_type).name,
            description=one_line(label, 200) or one_line(prompt.strip().splitlines()[0], 80),
            prompt=prompt,
            created_at=runtime.clock.now(),
            parent_turn=turn.id if turn else "",
            model=turn.model if turn else None,
        )
        space = runtime.space(is_incognito())
        runtime.check_engine()
        with space.store.transaction():
            if earlier := space.store.background.get(job.id):
                return earlier
            if space.store.background.count_unfinished() >= MAX_UNFINISHED:
                raise QueueFull(f"{MAX_UNFINISHED:,} background jobs are waiting. Try again later.")
            job.batch = job.parent_turn or _batch_of(space, job)
            space.store.background.add(job)
            self._start_waiting(space)
        runtime.bus.notice("background", id=job.id, status=job.status)
        if space.incognito:
            runtime.store.background.add(_tombstone(job))
        return job

    def find(self, job_id: str) -> BackgroundJob | None:
        incognito, stored = self._runtime.incognito.store, self._runtime.store
        return incognito.background.get(job_id) or stored.background.get(job_id)

    def cancel(self, job_id: str) -> bool:
        for space in self._runtime.spaces:
            with space.store.transaction():
                job = space.store.background.get(job_id)
                if job and job.finished_at is None and job.started_at is None:
                    self._finish(space, job, None)
                    return True
        return self.find(job_id) is not None and self._runtime.turns.cancel(job_id)

    def turn_ended(self, space: Space, turn: TurnRecord) -> None:
        """Part of the transaction that ends a job's turn."""
        if turn.origin == "background" and (job := space.store.background.get(turn.id)):
            self._finish(space, job, turn)

    async def index_report(self, job_id: str) -> None:
        """Put a long report into knowledge, since its notification may hold only the start."""
        store = self._runtime.store
        if (job := await store.db.run(store.background.get, job_id)) and job.to_index:
            await self._runtime.knowledge.add(
                job.report[:MAX_CONTENT_CHARS],
                domain="background",
                heading=job.description,
                source=job.id,
                unique=True,
            )
            await store.db.run(store.background.change, job, to_index=False)

    def _start_waiting(self, space: Space) -> None:
        for job in space.store.background.unfinished(AT_ONCE):
            if job.started_at is None:
                space.store.background.change(job, started_at=self._runtime.clock.now())
                self._runtime.turns.add(
                    job.id,
                    job.prompt,
                    turn_id=job.id,
                    origin="background",
                    model=job.model,
                    incognito=space.incognito,
                )

    def _finish(self, space: Space, job: BackgroundJob, turn: TurnRecord | None) -> None:
        runtime, store, now = self._runtime, space.store, self._runtime.clock.now()
        status, outcome = _ENDINGS.get(turn.status if turn else "canceled", ("failed", "failed"))
        report = (turn.error or turn.answer) if turn else ""
        if status == "failed" and turn and not turn.error:
            report = f"The job ended with the status {turn.status}. {report}".strip()
        worth_keeping = status == "completed" and len(report.strip()) > INDEX_FROM_CHARS
        store.background.change(
            job,
            status=status,
            report=report,
            finished_at=now,
            to_index=worth_keeping and not space.incognito,
        )
        if job.to_index:
            store.db.after_commit(lambda: runtime.engine.wake_at(f"report:{job.id}", now))
        if not space.incognito:
            self._nudge(space, job)
        self._start_waiting(space)

        def record() -> None:
            runtime.agents.record_edge(
                incognito=space.incognito,
                to_name=job.subagent_type,
                what=job.description,
                session_id=job.origin_session,
                parent_task_id=job.parent_turn,
                task_id=job.id,
                outcome=outcome,
                error=report if status == "failed" else "",
                duration_ms=int((now - (job.started_at or now)) * 1000),
                cost_usd=turn.usage.get("cost_usd") if turn else 0.0,
                origin="background",
            )
            if space.incognito:
                runtime.store.background.change(replace(job), status=status, report="")

        # The two stores' locks are never held together, or two threads could each hold one.
        store.db.after_commit(record) if space.incognito else record()
        store.db.after_commit(lambda: runtime.bus.notice("background", id=job.id, status=status))

    def _nudge(self, space: Space, job: BackgroundJob) -> None:
        session_id, store = job.origin_session, space.store
        if store.background.batch_is_done(job) and not store.turns.is_waiting(session_id, "nudge"):
            self._runtime.turns.add(session_id, NUDGE, origin="nudge", model=job.model)


def _batch_of(space: Space, job: BackgroundJob) -> str:
    last = space.store.background.latest_unfinished(job.origin_session)
    together = last and not last.parent_turn and job.created_at - last.created_at <= TOGETHER_S
    return last.batch if last and together else job.id


def _tombstone(job: BackgroundJob) -> BackgroundJob:
    """All that is stored of an incognito job. It reads as failed if the process dies first."""
    return replace(
        job,
        description="",
        prompt="",
        status="failed",
        report="An incognito job has no journal, so it does not outlive its process.",
        finished_at=job.created_at,
        delivered_in="",
    )
