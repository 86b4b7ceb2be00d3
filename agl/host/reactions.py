"""Reactions: a bus event becomes a turn.

The debounce is the stored job itself, which each event moves later. So it holds across a crash,
and across the processes of a cluster.
"""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from agl._base.threads import is_async
from agl.errors import ConfigError
from agl.host import checks
from agl.host.bus import Payload
from agl.host.current import is_incognito
from agl.store.records import Job

if TYPE_CHECKING:
    from agl.host.runtime import Runtime


class Reaction:
    def __init__(
        self,
        runtime: "Runtime",
        topic: str,
        prompt: Callable[[Payload], str | None],
        job_id: str,
        session_id: str,
        debounce_s: float,
    ) -> None:
        if is_async(checks.function("prompt", prompt)):
            raise ConfigError("prompt must be a plain function. For async work, use registry.on().")
        self._runtime, self._prompt = runtime, prompt
        self.job_id = checks.identifier("job_id", job_id)
        self._session_id = checks.identifier("session", session_id)
        self._debounce_s = checks.seconds("debounce_s", debounce_s)
        self._lock = threading.Lock()
        self._waiting: Job | None = None
        self._detached = False
        self._unsubscribe = runtime.bus.on(topic, self._hear)

    def detach(self) -> None:
        """Hear no more events. A turn that one has earned still comes."""
        self._unsubscribe()
        with self._lock:
            self._detached = True

    def cancel(self) -> None:
        """`detach`, and drop a turn that is still within its debounce."""
        self.detach()
        waiting, self._waiting, runtime = self._waiting, None, self._runtime
        if waiting and self._debounce_s and not runtime.closed:
            with runtime.store.transaction():
                if runtime.store.jobs.get(self.job_id) == waiting:
                    runtime.scheduler.cancel(self.job_id)

    def _hear(self, payload: Payload) -> None:
        if not is_incognito() and (text := self._prompt(payload)) and str(text).strip():
            with self._lock:
                if not self._detached:
                    runtime, session_id = self._runtime, self._session_id
                    when = runtime.clock.now() + self._debounce_s
                    self._waiting = runtime.scheduler.once(session_id, text, when, self.job_id)
