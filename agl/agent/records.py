"""What an agent's hooks are given, and what its runs return."""

from dataclasses import dataclass, field
from typing import Any

from agl._base import jsonio
from agl._base.messages import Message
from agl.llms.reply import Reply


@dataclass(slots=True)
class ToolCall:
    """A call that the model asked for. It also reads like the loop's dicts: `call["name"]`."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    id: str = ""

    def __getitem__(self, key: str) -> Any:
        return {"name": self.name, "arguments": self.arguments, "id": self.id}[key]


@dataclass(slots=True)
class LLMResponse:
    """One reply of the model.

    Attributes:
        metadata: `model`, `finish`, `cost_usd` and `ms`.
        usage: `prompt_tokens`, `completion_tokens` and `total_tokens`.
    """

    content: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    reasoning_content: str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    usage: dict[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class ToolResult:
    """What a call gave. If it failed or was denied, `metadata["error"]` has the text too."""

    name: str
    output: str
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class AgentEvent:
    """Something that happened in an agent's run: its type, a line for people, and its data."""

    type: str
    message: str = ""
    payload: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class AgentResult:
    """How an agent's run ended.

    Attributes:
        output: The last answer, or what stopped the run if it gave none.
        messages: The conversation. Pass it as `history=` to carry on.
        tool_results: In the order of the calls, as the model read them.
        metadata: The agent's own, and the run's `run_id`, `status`, `error`, `usage`, `pending`.
    """

    output: str
    messages: list[Message] = field(default_factory=list, repr=False)
    events: list[AgentEvent] = field(default_factory=list, repr=False)
    tool_results: list[ToolResult] = field(default_factory=list, repr=False)
    metadata: dict[str, Any] = field(default_factory=dict)


def response_of(reply: Reply, model: str) -> LLMResponse:
    """A copy of `reply`, so that a hook which only watches cannot change a call."""
    usage = reply.usage
    return LLMResponse(
        content=reply.text,
        tool_calls=[
            ToolCall(call["name"], jsonio.clone(call["arguments"]), call["id"])
            for call in reply.tool_calls
        ],
        reasoning_content=reply.reasoning or None,
        metadata={
            "model": reply.model or model,
            "finish": reply.finish,
            "cost_usd": usage.cost_usd,
            "ms": usage.ms,
        },
        usage={
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
        },
    )
