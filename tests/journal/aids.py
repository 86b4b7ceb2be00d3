from agl import DEFER, Approval, LLMError
from agl.testing import ScriptedLLM


def script(*replies, **options):
    """A model that answers by how far the conversation has got, as a resumed run needs."""

    def reply(messages):
        return replies[sum(message["role"] == "assistant" for message in messages)]

    return ScriptedLLM(reply, **options)


def down_after(*replies, **options):
    return script(*replies, LLMError("the provider is down"), **options)


def results(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


def defer(*guarded):
    return Approval(guarded or ["send"], ask=lambda name, args: DEFER)


class Desk:
    """Two tools, and a log of what they did."""

    def __init__(self):
        self.done = []
        self.tools = [self.look, self.send]

    def look(self, at: str) -> str:
        """Look at something."""
        self.done.append(f"look {at}")
        return f"saw {at}"

    def send(self, to: str) -> str:
        """Send the letter."""
        self.done.append(f"send {to}")
        return f"sent to {to}"
