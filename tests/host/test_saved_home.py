"""Homes that earlier versions saved keep opening, whole."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import psycopg
import pytest

from agl import sdk
from agl.host import StoreError
from tests.host.aids import echo, turns
from tests.services import uses_services

HOMES = sorted(Path(__file__).with_name("homes").glob("*.zip"))


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=uses_services)])
@pytest.mark.parametrize("saved", HOMES, ids=lambda path: path.stem)
async def test_a_saved_home_has_all_that_it_had_and_goes_on(
    start, saved, store, request, monkeypatch
):
    shutil.unpack_archive(saved, "home")
    if store == "postgres":
        for file in Path("home").glob("*.db"):
            file.unlink()
        monkeypatch.setenv("AGL_DATABASE_URL", url := request.getfixturevalue("database_url"))
        with psycopg.connect(url) as db:
            db.execute(saved.with_suffix(".sql").read_bytes())
    h = await start(echo)
    host = h.host

    assert (await host.sessions.history("ada"))[1]["content"] == "Hello, Ada."
    assert (await sdk.knowledge_search("tea", epoch="spring"))[0]["domain"] == "people"
    assert (await host.jobs.get("plugin:p:t")).timezone == "Europe/Paris"
    assert (await host.watches.get("rain")).last_evidence == "3"
    assert sdk.metric_last("credits", plugin_id="p")[1] == 12.5
    (edge,) = (await host.ledger.page()).items
    assert sdk.background_status(edge.task_id)["report"] == "Gold."
    assert (await host.ledger.spend())[0].calls == 5

    (paused,) = await host.turns.paused()
    assert (await host.turns.trace(paused.id))[0]["task"] == "Work it out."
    await host.decide(paused.id, paused.pending[0]["id"], approve=True)
    await h.settle()
    answers = [turn.answer for turn in await turns(h, session_id="paused")]
    assert answers[:2] == ["re: 42", "re: And then?"]
    assert (await host.goals.get("paused")).status == "unachievable"


async def test_a_newer_home_is_refused_untouched(start):
    shutil.unpack_archive(HOMES[0], "home")
    with contextlib.closing(sqlite3.connect("home/host.db")) as db, db:
        db.execute("UPDATE schema_versions SET version = 999 WHERE part = 'host'")
    before = Path("home/host.db").read_bytes()

    with pytest.raises(StoreError, match="Upgrade agl"):
        await start()

    assert Path("home/host.db").read_bytes() == before


async def test_a_store_that_is_no_database_is_named(start):
    Path("home").mkdir()
    Path("home/host.db").write_text("not a database " * 100)

    with pytest.raises(StoreError, match=r"host\.db"):
        await start()
