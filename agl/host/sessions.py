"""Renaming and deleting a session, which may have a stored part and an incognito one."""

from typing import TYPE_CHECKING

from agl.host.errors import Conflict
from agl.host.scheduler import session_prefix
from agl.host.space import Space
from agl.host.watches import JOB_PREFIX
from agl.store.records import Session

if TYPE_CHECKING:
    from agl.host.runtime import Runtime


def rename(runtime: "Runtime", session_id: str, title: str) -> Session | None:
    renamed = None
    for space in reversed(runtime.spaces):
        if session := space.store.sessions.get(session_id):
            space.store.sessions.change(renamed := session, title=title)
            runtime.bus.notice("session", id=session_id)
    return renamed


def delete(runtime: "Runtime", session_id: str) -> bool:
    """Forget all of a session but its ledger edges, and what it put into knowledge."""
    existed, prefix = False, session_prefix(session_id)
    for space in runtime.spaces:  # so that neither part goes unless both can
        _refuse_if_busy(space, session_id)
    for space in runtime.spaces:
        store = space.store
        with store.transaction():
            _refuse_if_busy(space, session_id)
            run_ids = store.turns.ids(session_id)
            existed |= store.sessions.erase(session_id)
            for job in store.background.of_session(session_id):
                store.background.delete(job.id)
                store.sessions.erase(job.id)
                run_ids.append(job.id)
            if not space.incognito:
                runtime.scheduler.cancel_all(prefix)
                runtime.scheduler.cancel_all(JOB_PREFIX + prefix)  # what its watches have fired
                for watch in store.watches.starting_with(prefix):
                    runtime.watches.clear(watch.id)
        for run_id in run_ids:
            space.journal.delete(run_id)
    if existed:
        runtime.bus.notice("session", id=session_id)
    return existed


def _refuse_if_busy(space: Space, session_id: str) -> None:
    if space.store.turns.head(session_id) or space.store.background.latest_unfinished(session_id):
        raise Conflict(
            f"The session {session_id!r} has unfinished turns or background jobs. "
            "Cancel them first."
        )
