"""What a server's tool returned, as the text and pictures that a model can read."""

import base64
from typing import TYPE_CHECKING, Any

from agl._base import jsonio
from agl._base.messages import Image
from agl.errors import ToolError
from agl.tools.output import ToolOutput

if TYPE_CHECKING:
    import mcp_types as types


def output_of(result: "types.CallToolResult") -> ToolOutput:
    """Raises `ToolError` for a result that the server marked as an error."""
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    images = [part for part in parts if isinstance(part, Image)]
    structured = result.structured_content
    if structured is not None and not any(block.type == "text" for block in result.content):
        texts.insert(0, jsonio.encode(structured).decode())
    text = "\n".join(texts)
    if result.is_error:
        raise ToolError(text or "the tool failed, and did not say why.")
    metadata = {} if structured is None else {"structured_content": structured}
    return ToolOutput(text if texts else "(image)" if images else "ok", metadata, images)


def _part(block: Any) -> str | Image:
    if block.type == "text":
        return str(block.text)
    if block.type == "resource_link":
        return " ".join(filter(None, (f"[{block.name}]({block.uri})", block.description)))
    if block.type != "resource":
        return _binary(block.data, block.mime_type)
    resource = block.resource
    if hasattr(resource, "text"):
        return f"{resource.uri}:\n{resource.text}"
    return _binary(resource.blob, resource.mime_type or "binary data")


def _binary(encoded: str, media_type: str) -> str | Image:
    """A provider refuses a whole request over one bad picture, so the bytes decide its type."""
    try:
        data = base64.b64decode(encoded)
        if media_type.startswith("image/"):
            return Image.from_bytes(data)
        if media_type.startswith("text/"):
            return data.decode(errors="replace")
    except ValueError:
        pass
    return f"({media_type} of about {len(encoded) * 3 // 4:,} bytes, which cannot be shown)"
