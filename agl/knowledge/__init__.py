"""What an agent remembers. Programs reach it as `host.knowledge`, or through `agl.sdk`."""

from agl.knowledge.chunks import Chunk, Hit, Page
from agl.knowledge.embedders import Embedder, LocalEmbedder
from agl.knowledge.knowledge import Knowledge
from agl.knowledge.schema import MIGRATIONS
from agl.knowledge.sqlite import SqliteIndex

__all__ = [
    "MIGRATIONS",
    "Chunk",
    "Embedder",
    "Hit",
    "Knowledge",
    "LocalEmbedder",
    "Page",
    "SqliteIndex",
]
