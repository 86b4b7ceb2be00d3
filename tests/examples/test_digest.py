from pathlib import Path

from agl import sdk
from agl.testing import HostHarness, tool_call
from tests.examples.aids import ROOT
from tests.host.aids import until

PLUGIN = ROOT / "examples/plugins/digest"


def one_document_a_turn(messages):
    last = messages[-1]
    if last["role"] == "user" and "next_document" in last["content"]:
        return tool_call("next_document")
    if last["role"] == "tool" and "\n\n" in last["content"]:
        name, _, text = last["content"].partition("\n\n")
        return tool_call("save_summary", name=name, summary=f"About {text}")
    return "All done!"


def harness(documents, **settings):
    Path("inbox").mkdir()
    for name in documents:
        Path("inbox", f"{name}.txt").write_text(name)
    config = "".join(f"{k} = {v!r}\n" for k, v in ({"folder": "inbox"} | settings).items())
    return HostHarness(
        one_document_a_turn, plugin_dirs=PLUGIN, config=f"[plugins.digest]\n{config}"
    )


async def test_the_loop_runs_until_the_verifier_finds_the_backlog_gone():
    async with harness(["otters", "tides", "volcanoes"], debounce_s=86400) as h:
        await h.host.invoke("/digest", "me")

        await h.advance(3600)

        counts = [value for _, value in sdk.metric_history("waiting", plugin_id="digest")]
        assert list(dict.fromkeys(counts)) == [3, 2, 1, 0]
        assert "backlog is cleared" in h.llm.requests[-1][-1]["content"]
        assert sdk.list_watches() == []
        assert (await sdk.knowledge_search("tides"))[0]["heading"] == "tides.txt"


async def test_a_new_document_wakes_the_agent():
    async with harness([], poll_s=0.01) as h:
        Path("inbox/news.md").write_text("comets")

        async def is_announced():
            return (await h.host.jobs.page()).items

        await until(is_announced)
        await h.advance(30)

        assert (
            "comets"
            in (sdk.plugin_store("summaries", plugin_id="digest") / "news.md.md").read_text()
        )
