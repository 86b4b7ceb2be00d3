import asyncio
import subprocess
import sys

import pytest

from agl.knowledge import Knowledge
from tests.knowledge.aids import Topics, caught_up, found

WRITER = """
import asyncio
from agl.knowledge import Knowledge, SqliteIndex
from agl.store import SqliteDatabase

async def main():
    knowledge = Knowledge(SqliteIndex(SqliteDatabase("home.db")))
    for n in range(900):
        print(await knowledge.add(f"cat word{n}", domain="theirs"), flush=True)
        await asyncio.sleep(0.002)

asyncio.run(main())
"""

LEAVER = """
import asyncio
from agl.knowledge import LocalEmbedder

async def main():
    embedder = LocalEmbedder()
    await embedder.embed(["load"])
    busy = [asyncio.create_task(embedder.embed(["word " * 20] * 5000)) for _ in range(3)]
    await embedder.embed(["under way"] * 3)

asyncio.run(main())
"""


@pytest.mark.parametrize("open_index", ["sqlite"], indirect=True)
async def test_a_killed_second_writer_loses_nothing_that_it_acknowledged(open_index):
    ours = Knowledge(open_index(), embedder=Topics())
    with subprocess.Popen([sys.executable, "-c", WRITER], stdout=subprocess.PIPE) as writer:
        try:
            ids = [int(writer.stdout.readline()) for _ in range(5)]
            await asyncio.gather(*(ours.add(f"car {n}", domain="ours") for n in range(40)))
        finally:
            writer.kill()
        ids += map(int, writer.stdout)

    async with ours:
        await caught_up(ours)
        by_meaning = await ours.search("kitten", k=1000, domain="theirs")

    assert {hit.chunk.id for hit in by_meaning} >= set(ids)
    assert await found(Knowledge(open_index()), "word4") == ["cat word4"]
    assert (await ours.domains())["ours"] == 40


@pytest.mark.model
def test_a_process_can_exit_while_it_is_embedding():
    done = subprocess.run([sys.executable, "-c", LEAVER], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
