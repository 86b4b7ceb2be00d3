"""Hybrid search as the store grows, timed from the query's text to its hits.

Chunks are 80 words drawn by Zipf's law from the embedding model's own vocabulary, which is in
order of frequency; a query is 8 words of a chunk. Queries are embedded by the real model. The
stored vectors are random, because embedding them would take half an hour and their values do
not change the work of a search.
"""

import asyncio
import json
import statistics
import tempfile
import time
from importlib.metadata import version
from itertools import pairwise
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from agl.knowledge import MIGRATIONS, Chunk, Knowledge, LocalEmbedder, SqliteIndex
from agl.knowledge.words import index_terms
from agl.store import SqliteDatabase, migrate
from benchmarks.lab import Lab
from benchmarks.report import at_most, duration, table, times

QUERIES = 100
TARGET_S = 0.030
FILTERS = {
    "None": {},
    "Domain (half the chunks)": {"domain": "general"},
    "Domain and epoch (0.5%)": {"domain": "topic-1", "epoch": "era-0"},
}
WIDTH = 384


def run(lab: Lab) -> str:
    sizes = (1000, 2000) if lab.quick else (10_000, 100_000)
    found = measure(sizes, 10 if lab.quick else QUERIES) if "agl" in lab.chosen else {}
    rows = []
    for name, (few, many) in found.items():
        small, large = statistics.median(few), statistics.median(many)
        slow = statistics.quantiles(many, n=20)[-1]
        cells = [duration(small), duration(large), duration(slow), times(large / small)]
        verdicts = [at_most(large, TARGET_S), at_most(large / small, sizes[1] / sizes[0])]
        rows.append([name, *cells, *verdicts])
        lab.used["agl"] = f"agl {version('agl')}"
    header = ["Filter", *(f"Median, {size:,} chunks" for size in sizes), "95th percentile"]
    return table([*header, "Growth", "Under 30 ms", "No faster than the data"], rows)


def measure(sizes, count):
    """For each filter, the seconds that each query took at each size."""
    random, words = np.random.default_rng(0), vocabulary()
    found = {name: [] for name in FILTERS}
    with tempfile.TemporaryDirectory(prefix="agl-bench-") as folder:
        db = SqliteDatabase(Path(folder) / "knowledge.db")
        migrate(db, {"knowledge": MIGRATIONS})
        knowledge = Knowledge(index := SqliteIndex(db), embedder=LocalEmbedder())
        for start, end in pairwise((0, *sizes)):
            texts = grow(db, index, words, range(start, end), random)
            queries = [" ".join(text.split()[:8]) for text in texts[:count]]
            for name, filters in FILTERS.items():
                found[name].append(asyncio.run(timings(knowledge, queries, filters)))
        db.close()
    return found


def vocabulary():
    tokenizer = Path(hf_hub_download(LocalEmbedder.name, "tokenizer.json"))
    ids = json.loads(tokenizer.read_bytes())["model"]["vocab"]
    words = (w for w in sorted(ids, key=ids.get) if len(w) > 1 and w.isascii() and w.isalpha())
    return np.array(list(words))


def grow(db, index, words, numbers, random):
    """Add a chunk for each of `numbers`, and return their texts."""
    weights = 1 / np.arange(1, len(words) + 1)
    picks = random.choice(len(words), (len(numbers), 80), p=weights / weights.sum())
    texts = [" ".join(words[row].tolist()) for row in picks]
    vectors = random.normal(size=(len(numbers), WIDTH)) / WIDTH**0.5
    with db.transaction():
        for n, text, vector in zip(numbers, texts, vectors, strict=True):
            chunk = Chunk(
                content=text,
                heading=None,
                domain=f"topic-{n % 40}" if n % 2 else "general",
                epoch=f"era-{n // 40 % 5}",
                memory_kind="note",
                delivery_policy="retrieved",
                review_state="rejected" if n % 19 == 0 else "pending",
                source=None,
                created_at=0,
                expires_at=1 if n % 23 == 0 else None,
            )
            chunk_id = index.insert(chunk, index_terms(text), unique=False)
            index.put_vectors(f"{LocalEmbedder.name}/{WIDTH}", {chunk_id: vector})
    return texts


async def timings(knowledge, queries, filters):
    await knowledge.search("warm up")
    samples = []
    for query in queries:
        started = time.perf_counter()
        hits = await knowledge.search(query, **filters)
        samples.append(time.perf_counter() - started)
        if not hits or knowledge.status()["error"]:
            raise RuntimeError(f"The search for {query!r} failed: {knowledge.status()}")
    return samples
