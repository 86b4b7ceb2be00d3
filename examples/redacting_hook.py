"""An after-tool hook removes card numbers before the model, the trace or the console sees them."""

import re
from typing import Any

from agl import LLM, Agent, AgentHooks, ToolResult, default_plugins

CARD = re.compile(r"\b\d(?:[ -]?\d){12,18}\b")

hooks = AgentHooks()


@hooks.on_after_tool_matching("order_*")
def hide_cards(name: str, result: ToolResult) -> dict[str, Any]:
    output, count = CARD.subn("[card]", result.output)
    return {"output": output, "metadata": {"cards_hidden": count}}


def order_details(number: int) -> dict[str, Any]:
    """Look up an order."""
    return {"order": number, "state": "shipped", "paid_with": "4242 4242 4242 4242"}


agent = Agent(LLM(), tools=[order_details], hooks=hooks, plugins=default_plugins())
result = agent.run("Use the order_details tool: has order 17 shipped?")
print(result.output, [tool_result.metadata for tool_result in result.tool_results])
