"""Save a home as today's agl writes it: `python -m tests.host.homes.make v2.zip`.

Run it once for each new version of the store. A home that has been released is never saved again.
Save its PostgreSQL twin beside it: `agl migrate`, then `pg_dump --inserts --no-owner`.
"""

import asyncio
import sys
import tempfile
import zipfile
from pathlib import Path

from agl import sdk
from agl.testing import HostHarness, tool_call

CONFIG = '[approvals]\nguarded = ["calc"]\ntimeout_s = 86400\n[subagents.scout]\n'
PLUGIN = """\
from agl.host import VerifyResult


def register(registry):
    registry.register_goal_verifier("look", lambda spec, ctx: VerifyResult(False, "not yet", "3"))
"""
SCRIPT = (
    "Hello, Ada.",
    "Gold.",
    "The scout found gold.",
    tool_call("set_goal", condition="all green", verifier="p:look"),
    tool_call("calc", expression="6*7"),
)


async def fill(home):
    (plugin := home / "plugins/p").mkdir(parents=True)
    (plugin / "plugin.toml").write_text('id = "p"\n')
    (plugin / "__init__.py").write_text(PLUGIN)
    async with HostHarness(*SCRIPT, home=home, config=CONFIG) as h:
        await h.host.invoke("I am Ada.", "ada")
        await sdk.spawn_background("Dig.", subagent_type="scout", origin_session="ada")
        await h.settle()
        await (await h.host.submit("Work it out.", "paused")).wait()
        await h.host.submit("And then?", "paused", idempotency_key="k")
        await sdk.knowledge_add("Ada likes tea.", domain="people", epoch="spring")
        sdk.schedule_recurring(
            "Tick.", "0 9 * * *", plugin_id="p", job_id="t", timezone="Europe/Paris"
        )
        sdk.create_watch(condition="it rains", verifier="p:look", watch_id="rain")
        sdk.record_metric("credits", 12.5, plugin_id="p")
        await h.settle()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fill(home := Path(folder)))
        with zipfile.ZipFile(
            Path(__file__).with_name(sys.argv[1]), "w", zipfile.ZIP_DEFLATED
        ) as saved:
            for path in sorted(home.rglob("*")):
                saved.write(path, path.relative_to(home))
