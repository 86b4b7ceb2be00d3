import asyncio

import pytest

from agl import sdk
from agl.store import measures

pytestmark = pytest.mark.store_contract
DAY = 86400


def history(**options):
    return sdk.metric_history("m", plugin_id="p", **options)


async def test_samples_come_back_in_order_of_their_time(start):
    now = (await start()).clock.now()
    for age, value in ((0, 3), (20, 1), (10, 2), (10, 2.5)):
        assert sdk.record_metric("m", value, ts=now - age, plugin_id="p")["series"] == "p:m"

    assert [value for _, value in history()] == [1, 2, 2.5, 3]
    assert history(limit=2) == history(since=now - 10)[1:] == [(now - 10, 2.5), (now, 3)]
    assert (sdk.metric_last("m", plugin_id="p"), sdk.metric_last("m", plugin_id="q")) == (
        (now, 3),
        None,
    )


async def test_a_series_is_trimmed_by_age_and_by_count(start, monkeypatch):
    monkeypatch.setattr(measures, "KEEP_SAMPLES", 3)
    h = await start()
    sdk.record_metric("m", 0, ts=h.clock.now() - 91 * DAY, plugin_id="p")
    sdk.record_metric("m", 1, plugin_id="p")
    assert len(history()) == 1
    for value in range(2, 6):
        sdk.record_metric("m", value, plugin_id="p")
    assert [value for _, value in history()] == [3, 4, 5]

    await h.restart(down_s=91 * DAY)
    await h.advance(600)

    assert history() == []


async def test_bad_samples_and_edges_are_refused(start):
    h = await start()
    values = float("nan"), float("inf"), "3", None, True, 10**400
    for bad in (
        {"name": ""},
        {"plugin_id": "a:b"},
        {"ts": float("nan")},
        *({"value": v} for v in values),
    ):
        assert not sdk.record_metric(**{"name": "m", "value": 1, "plugin_id": "p"} | bad)["ok"]
    for bad in ({"to_name": ""}, {"cost_usd": float("nan")}, {"duration_ms": "long"}):
        assert sdk.record_delegation(**{"to_kind": "a2a", "to_name": "x"} | bad) is None

    assert await h.host.metrics.series() == await h.host.ledger.totals() == []
    assert history(limit=0) == history(since="monday") == []


async def test_totals_count_unknown_costs_apart(start):
    h = await start()
    edges = [
        sdk.record_delegation(to_kind="coder", to_name="x", cost_usd=cost)
        for cost in (0.5, None, 0)
    ]

    (total,) = await h.host.ledger.totals()

    assert (total["edges"], total["cost_usd"], total["unknown_cost_edges"]) == (3, 0.5, 1)
    assert [(e.edge_id, e.from_agent) for e in (await h.host.ledger.page()).items][::-1] == [
        (edge_id, "agl") for edge_id in edges
    ]


async def test_eight_threads_write_at_once(start):
    await start()

    def write():
        return [sdk.record_metric("m", n, plugin_id="p")["ok"] for n in range(25)]

    answers = await asyncio.gather(*(asyncio.to_thread(write) for _ in range(8)))

    assert all(map(all, answers)) and len(history()) == 200
