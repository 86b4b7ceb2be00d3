"""A monitor: the agent sleeps, at no cost, until a disk fills past a threshold.

python examples/monitor.py    # prints the agent's advice at each crossing, until Ctrl-C

The watch is in plugins/disk. To see it fire, put this in monitor/agl.toml:

    [plugins.disk]
    max_percent = 1

The plugin needs none of this program. To read the advice in the console's Activity thread:

    agl plugin install examples/plugins/disk --home monitor
    agl serve --home monitor
"""

import asyncio
from contextlib import suppress
from pathlib import Path

from agl.host import Host


async def main():
    async with Host("monitor", plugin_dirs=[Path(__file__).parent / "plugins/disk"]) as host:

        async def report(notice):
            if notice["data"]["status"] not in ("queued", "running", "paused"):
                turn = await host.turns.get(notice["data"]["id"])
                print(turn.answer or f"{turn.status}: {turn.error}", flush=True)

        host.observe("host.turn", report)
        print("Watching the disk.", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        asyncio.run(main())
