"""What a tool returned, as the text and pictures that a model can read."""

from dataclasses import dataclass, field
from typing import Any

from agl._base import jsonio
from agl._base.messages import Image


@dataclass(slots=True)
class ToolOutput:
    """A tool's result with extras. The model gets `text` and `images`; hooks get `metadata`."""

    text: str
    metadata: dict[str, Any] = field(default_factory=dict)
    images: list[Image] = field(default_factory=list)


def as_output(value: Any) -> ToolOutput:
    """Text stays text, `None` is `ok`, pictures are attached, and the rest becomes JSON."""
    if isinstance(value, str):
        return ToolOutput(value)
    if isinstance(value, ToolOutput):
        return ToolOutput(str(value.text), dict(value.metadata), list(value.images))
    if value is None:
        return ToolOutput("ok")
    if isinstance(value, bytes):
        return ToolOutput(value.decode(errors="replace"))
    items = value if isinstance(value, list | tuple) else [value]
    if images := [item for item in items if isinstance(item, Image)]:
        text = "\n".join(as_output(item).text for item in items if not isinstance(item, Image))
        return ToolOutput(text or "(image)", images=images)
    if isinstance(value, int | float):
        return ToolOutput(str(value))
    encoded = jsonio.encode(value)
    return ToolOutput(jsonio.decode(encoded) if encoded.startswith(b'"') else encoded.decode())
