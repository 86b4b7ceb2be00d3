"""Any text is a query, and finds the text that matches it, with no embeddings."""

import asyncio

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agl.knowledge import sqlite, words
from tests.knowledge.aids import found


@pytest.mark.parametrize(
    ("stored", "query"),
    [
        ("The plan is to ship on Friday", "what's the plan?"),
        ("salt AND pepper", "AND"),
        ("do NOT merge", "NOT merge"),
        ("stay NEAR(home)", "NEAR("),
        ('she said "hello', '"hello'),
        ("terms: net thirty", "terms:net"),
        ("a well-known fix", "-known ^fix*"),
        ("write to ada@example.org", "ada@example.org"),
        ("raise max_retries", "retries"),
        ("to be or not to be", "to be"),
        ("use -> for returns", "->"),
        ("shipped 🎉today", "🎉"),
        ("deploying the services", "deployed service"),
        ("Café in der Straße", "CAFE strasse"),
        ("cafe\u0301", "café"),
        ("ＡＢＣ１２３", "abc123"),
        ("hy\u00adphen", "hyphen"),
        ("Ёлка стоит", "елка"),
        ("مَكْتَبَة", "مكتبة"),
        ("हिन्दी भाषा", "भाषा"),
        ("明天下午开预算会议", "预算"),
        ("明天下午开预算会议", "预算会议是什么时候？"),
        ("我的猫很胖", "猫"),
        ("用Python写脚本", "python"),
        ("東京タワーへ行く", "ﾀﾜｰ"),
        ("내일 예산을 논의합니다", "예산"),
        ("พรุ่งนี้ประชุมงบประมาณ", "ประชุม"),
        ("nul\0byte and half \ud83d pair", "byte\0\ud83d"),
        ("the needle", "hay " * 100_000 + "needle"),
    ],
    ids=lambda text: ascii(text[:20]),
)
async def test_a_query_finds_its_text_and_no_other(keywords, stored, query):
    await keywords.add("unrelated 计算机 भूषण words")
    chunk_id = await keywords.add(stored)

    assert [hit.chunk.id for hit in await keywords.search(query)] == [chunk_id]


@pytest.mark.parametrize("query", ["", "  \n"])
async def test_an_empty_query_finds_nothing(knowledge, query):
    await knowledge.add("something")

    assert await knowledge.search(query) == []


@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck))
@given(text=st.text(st.characters() | st.sampled_from("\"'*^:()-+{} "), min_size=1, max_size=30))
def test_any_text_finds_itself(keywords, text):
    async def story():
        await keywords.purge("general")
        chunk_id = await keywords.add(f"filler {text}")
        return [hit.chunk.id for hit in await keywords.search(text)] == [chunk_id]

    assert asyncio.run(story()) or not words.query_terms(text)


async def test_the_heading_is_searched_too(keywords):
    await keywords.add("Turn it off and on.", heading="Printer")

    assert await found(keywords, "printer") == ["Turn it off and on."]


async def test_common_words_still_rank_and_still_fill_the_results(keywords, monkeypatch):
    monkeypatch.setattr(sqlite, "NOMINATED_MATCHES", 25)
    await keywords.add("zebra common")
    for n in range(22):
        await keywords.add(f"zebra filler{n}")
    for n in range(30):
        await keywords.add(f"common filler{n}", domain="other")

    assert (await found(keywords, "missing common zebra"))[0] == "zebra common"
    assert len(await found(keywords, "common zebra", domain="other")) == 5
