import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

from agl import sdk
from agl.testing import HostHarness, ScriptedServer, tool_call
from tests.examples.aids import ROOT


def test_the_monitor_wakes_the_agent_over_a_real_disk_and_stops_at_ctrl_c():
    Path("monitor").mkdir()
    Path("monitor/agl.toml").write_text("[plugins.disk]\nmax_percent = 0")
    Path("big.log").write_bytes(b"x" * 5_000_000)

    with ScriptedServer(tool_call("largest_files"), "Delete big.log.") as server:
        monitor = subprocess.Popen(
            [sys.executable, ROOT / "examples/monitor.py"],
            env=os.environ | {"AGL_BASE_URL": server.url, "AGL_API_KEY": "scripted"},
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # CI may ignore it
        )
        with monitor:
            try:
                printed = [monitor.stdout.readline() for _ in range(2)]
                monitor.send_signal(signal.SIGINT)
                assert monitor.wait(30) == 0
            finally:
                monitor.kill()

    assert printed == ["Watching the disk.\n", "Delete big.log.\n"]
    *_, prompt, _, files = (m["content"] for m in server.requests[-1].json["messages"])
    assert "% used" in prompt and files.startswith('["5,000,000 bytes: ')


async def test_it_fires_once_for_each_crossing_even_over_a_restart(monkeypatch):
    disk = SimpleNamespace(used=50, free=50)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk)

    async with HostHarness(plugin_dirs=ROOT / "examples/plugins/disk") as h:
        woken = []
        for percent in (89, 90, 95, 40, 97):
            disk.used, disk.free = percent, 100 - percent
            await h.advance(60)
            await h.restart()
            woken.append(len(h.llm.requests))

        assert woken == [0, 1, 1, 1, 2]
        assert sdk.metric_last("percent", plugin_id="disk")[1] == 97
