"""What the Content-Security-Policy of each of our pages has in common."""

import base64
import hashlib


def hash_source(inline: str) -> str:
    """The source, quotes and all, that allows exactly this inline script or style sheet."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(inline.encode()).digest()).decode()}'"
