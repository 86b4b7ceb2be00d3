"""The records of one execution: its state, what it spent, and how it ended."""

import contextvars
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from agl._base.messages import Message
from agl.events import Channel, Event
from agl.hooks import Hooks

if TYPE_CHECKING:
    from agl.journal.replay import Divergence
    from agl.journal.tape import Tape
    from agl.journal.transcript import Transcript
    from agl.llms.reply import Reply
    from agl.tools import Tool

__all__ = ["Result", "Run", "Usage"]

Status = Literal["running", "pass", "fail", "budget", "max_steps", "error", "paused"]
Verdict = dict[str, Any]  # passed, feedback, score
ToolCall = dict[str, Any]  # id, name, arguments
_NO_HOOKS = Hooks()


@dataclass(slots=True)
class Usage:
    """What one model call took.

    `prompt_tokens` includes those read from and written to a cache, and `completion_tokens`
    includes reasoning. `cost_usd` is `None` when it is unknown. `purpose` is empty for a step
    of a loop, and names any other call, such as `judge`.
    """

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float | None = None
    ms: int = 0
    purpose: str = ""

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


@dataclass(eq=False)
class Run:
    """One execution of a loop or a graph.

    Attributes:
        messages: The conversation so far, which is also the next request.
        step: Model calls made; for a graph, waves.
        fails: Answers that were turned down.
        state: Yours. Hooks can read it, and tools through `InjectedState`.
        parent: The run that this one was started inside.
        resumed: Whether it continues from a journal.
    """

    name: str
    task: str
    model: str
    id: str = field(default_factory=lambda: os.urandom(4).hex())
    messages: list[Message] = field(default_factory=list, repr=False)
    step: int = 0
    fails: int = 0
    status: Status = "running"
    ms: int = 0
    state: dict[str, Any] = field(default_factory=dict, repr=False)
    parent: "Run | None" = field(default=None, repr=False)
    resumed: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        self._usage: list[Usage] = []
        self._context: str | None = None  # the background that came with the task
        self._answer = ""
        self._verdict: Verdict | None = None
        self._parsed: Any = None
        self._error: BaseException | None = None
        self._pending: list[ToolCall] = []
        self._hooks = _NO_HOOKS
        self._channel: Channel | None = None  # where text streams to
        self._text_fields: dict[str, Any] = {"run": self.id}
        self._tape: Tape | None = None
        self._site: Site | None = None  # where in the parent it began
        self._named = False  # whether the id was chosen, not generated
        self._replaying = False
        self._transcript: Transcript | None = None
        self._tool_specs: list[dict[str, Any]] = []
        self._scratch: dict[object, Any] = {}  # per-run storage for steps and shipped plugins

    def record(self, reply: "Reply") -> None:
        """Count a reply's usage, here and in every run above."""
        for run in self._lineage():
            run._usage.append(reply.usage)

    def usage(self) -> dict[str, Any]:
        """Totals over this run, its child runs and its judges. One unknown cost makes `None`."""
        calls = self._usage
        costs = [call.cost_usd for call in calls if call.cost_usd is not None]
        prompt = sum(call.prompt_tokens for call in calls)
        completion = sum(call.completion_tokens for call in calls)
        return {
            "calls": len(calls),
            "prompt_tokens": prompt,
            "cached_tokens": sum(call.cached_tokens for call in calls),
            "completion_tokens": completion,
            "reasoning_tokens": sum(call.reasoning_tokens for call in calls),
            "total_tokens": prompt + completion,
            "cost_usd": round(sum(costs, 0.0), 12) if len(costs) == len(calls) else None,
            "ms": sum(call.ms for call in calls),
        }

    def emit(self, kind: str, /, **fields: Any) -> None:
        """Add an event to this run's trace and stream."""
        if (listeners := self._hooks.named["on_trace"]) and not self._replaying:
            fields.pop("kind", None)
            event = Event(
                kind, {"ts": int(time.time() * 1e4) / 1e4, "run": self.id, **fields}, self
            )
            for listener in listeners:
                (listener.bare or listener.begin)(event)

    async def _wait_for_reader(self) -> None:
        if self._channel:
            await self._channel.caught_up()

    def _stream_text(self, pieces: list[str]) -> None:
        if self._channel:
            fields = self._text_fields
            self._channel.add([Event("text", fields, self, piece) for piece in pieces])

    def _withdraw_text(self) -> None:
        if self._channel:
            self._channel.on_trace(Event("reset", self._text_fields, self))

    def _lineage(self) -> Iterator["Run"]:
        run: Run | None = self
        while run is not None:
            yield run
            run = run.parent


@dataclass(frozen=True, slots=True)
class Result:
    """How a loop's run ended.

    Attributes:
        answer: The model's last answer, or what stopped the run if it gave none.
        verdict: The last verdict.
        parsed: The answer as the loop's `output_type`.
        error: What ended the run, for the statuses `error` and `budget`.
        pending: The tool calls that a paused run is waiting to have decided.
        divergence: After a replay, the first request that differs from the record.
    """

    answer: str
    run: Run
    verdict: Verdict | None = None
    parsed: Any = None
    error: BaseException | None = None
    pending: list[ToolCall] = field(default_factory=list)
    divergence: "Divergence | None" = None

    @property
    def status(self) -> Status:
        return self.run.status

    @property
    def passed(self) -> bool:
        return self.run.status == "pass"


@dataclass(slots=True, eq=False)
class Site:
    """The tool call or graph node that the current code runs for.

    `key` is the same in every resume, so a child run can take its id from it. `metadata` and
    `failed` describe a tool's result to the hooks that transform and observe it.
    """

    key: str
    call_id: str | None = None
    tool: "Tool[..., Any] | None" = None
    node: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    failed: bool = False
    children: int = 0


class Paused(Exception):
    """Unwinds a run, and the runs above it, to wait for decisions."""

    def __init__(self, pending: list[ToolCall]) -> None:
        self.pending = pending


current_run = contextvars.ContextVar[Run | None]("current_run", default=None)
current_site = contextvars.ContextVar[Site | None]("current_site", default=None)


def elapsed_ms(since: float) -> int:
    """Whole milliseconds since a `time.perf_counter()` reading."""
    return int((time.perf_counter() - since) * 1000)
