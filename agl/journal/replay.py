"""Where today's code departs from a recorded run."""

import json
from dataclasses import dataclass
from typing import Any

from agl._base import jsonio
from agl._base.messages import Message, common_prefix, parts_of
from agl.errors import AglError


@dataclass(frozen=True, slots=True)
class Divergence:
    """The first step whose request differs from the record, and a unified diff of the two."""

    step: int
    diff: str

    def __str__(self) -> str:
        return f"The replay departs from the record at step {self.step}:\n{self.diff}"


class Diverged(AglError):
    def __init__(self, step: int, recorded: list[str], today: list[str]) -> None:
        from difflib import unified_diff

        diff = "\n".join(unified_diff(recorded, today, "recorded", "today", lineterm=""))
        self.divergence = Divergence(step, diff)
        super().__init__(f"The replay departs from the record at step {step}; see .divergence.")


def compare(
    step: int, recorded: list[Message], today: list[Message], tools: tuple[Any, Any]
) -> None:
    """Raise `Diverged` unless the messages, and the recorded and present tools, are the same."""
    if recorded == today and tools[0] == tools[1]:
        return
    today = jsonio.round_trip(today)
    old_tools, new_tools = jsonio.round_trip(tools)
    if recorded != today or old_tools != new_tools:
        first = max(0, common_prefix(recorded, today) - 1)
        old, new = lines(recorded, first), lines(today, first)
        raise Diverged(step, _tool_lines(old_tools) + old, _tool_lines(new_tools) + new)


def lines(messages: list[Message], first: int = 0) -> list[str]:
    """Messages as a person would read them."""
    shown = []
    for message in messages[first:]:
        shown.append(f"[{message.get('role')}]")
        for part in parts_of(message.get("content")):
            text = part["text"] if part.get("type") == "text" else _json(part)
            shown += [f"  {line}" for line in text.split("\n")]
        others = sorted(message.keys() - {"role", "content"})
        shown += [f"  {key}: {_json(message[key])}" for key in others]
    return shown


def _tool_lines(specs: list[dict[str, Any]] | None) -> list[str]:
    functions = [spec["function"] for spec in specs or ()]
    return [
        line
        for function in functions
        for line in (
            f"[tool {function['name']}]",
            f"  {function['description']}",
            f"  {_json(function['parameters'])}",
        )
    ]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
