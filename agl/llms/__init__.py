"""Models: one client, one transport, and a module for each wire format."""

from agl.llms.client import LLM, OpenAIChatLLM
from agl.llms.reply import Reply

__all__ = ["LLM", "OpenAIChatLLM", "Reply"]
