"""The callback style: an `Agent` with `AgentHooks`. It is a thin layer over `Loop`."""

from agl.agent.agent import Agent, AsyncAgentRuntime
from agl.agent.hooks import AgentHooks
from agl.agent.profile import AgentProfile, AgentProfileBuilder
from agl.agent.records import AgentEvent, AgentResult, LLMResponse, ToolCall, ToolResult

__all__ = [
    "Agent",
    "AgentEvent",
    "AgentHooks",
    "AgentProfile",
    "AgentProfileBuilder",
    "AgentResult",
    "AsyncAgentRuntime",
    "LLMResponse",
    "ToolCall",
    "ToolResult",
]
