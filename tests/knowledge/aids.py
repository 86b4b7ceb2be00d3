import asyncio
from datetime import UTC, datetime

TOPICS = [("cat", "kitten"), ("car", "automobile"), ("rain", "drizzle")]


class Clock:
    def __init__(self):
        self.now = datetime(2027, 3, 1, tzinfo=UTC).timestamp()

    def __call__(self):
        return self.now


class Topics:
    """An embedder that knows three pairs of synonyms."""

    def __init__(self, name="topics", padding=0):
        self.name, self.padding = name, padding
        self.failure = None
        self.seen = []

    async def embed(self, texts):
        if self.failure:
            raise self.failure
        self.seen += texts
        return [
            [sum(word in text.split() for word in topic) for topic in TOPICS]
            + [0.1] * (1 + self.padding)
            for text in texts
        ]


async def found(knowledge, query, **options):
    return [hit.chunk.content for hit in await knowledge.search(query, **options)]


async def caught_up(knowledge):
    while knowledge.status()["catching_up"]:
        await asyncio.sleep(0.005)
