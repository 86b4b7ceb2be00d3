"""The engine decides where and when the host's work runs. It holds ids, never state.

The store says what is due, so a call that comes early, late or twice does no harm. An engine
promises only that each request is followed by at least one call, no sooner than the request
was made, and that calls for one session or one key come one at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

Message = dict[str, Any]  # JSON values only
Listener = Callable[[Message], None]


@dataclass(frozen=True, slots=True)
class Outstanding:
    """All that the store waits for."""

    sessions: list[tuple[str, float]]  # each with the time at which it next needs a call
    wakes: list[tuple[str, float]]


class Work(Protocol):
    """What an engine calls. A call that raises is made again after a pause."""

    async def run_next_turn(self, session_id: str) -> float | None:
        """Run or resume one turn. Returns when to be called again, if at all.

        If it is cancelled, the turn stays in the store, and the next call resumes it.
        """

    async def wake(self, key: str) -> float | None:
        """Do what is due under `key`. Returns when to be called again, if at all."""

    def outstanding(self) -> Outstanding:
        """Asked at the start, and whenever a request may have been lost. It blocks."""


class Engine(Protocol):
    """The plain methods may be called from any thread, and neither block nor raise."""

    async def open(self) -> None:
        """Begin to take requests and carry messages."""

    async def start(self, work: Work) -> None:
        """Begin to call `work`, starting with what is outstanding."""

    async def stop(self, grace_s: float) -> None:
        """Make no new call, give those in progress `grace_s` to end, cancel the rest, and close."""

    def check(self) -> None:
        """Raise `StoreError` while requests cannot be taken. This one may block, briefly."""

    def run_session(self, session_id: str) -> None:
        """Have `run_next_turn` called for this session."""

    def wake_at(self, key: str, when: float) -> None:
        """Have `wake` called for this key by `when`. Of several requests, the earliest counts."""

    def publish(self, channel: str, message: Message) -> None:
        """Tell the channel's listeners in every process, in order. Delivery is not guaranteed."""

    def listen(self, channel: str, listener: Listener) -> Callable[[], None]:
        """Call `listener` on the host's event loop, until the returned function is called."""

    @property
    def idle(self) -> bool:
        """Whether no call is in progress or due in this process."""
