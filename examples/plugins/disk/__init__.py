"""Records how full a disk is every 30 s, and wakes the agent when that crosses a threshold."""

import shutil
from pathlib import Path

from agl import sdk
from agl.host import VerifyResult


def register(registry):
    folder = Path(registry.config["path"]).resolve()

    def is_full(spec, ctx):
        usage = shutil.disk_usage(folder)
        percent = 100 * usage.used / (usage.used + usage.free)  # as df counts it
        sdk.record_metric("percent", percent, plugin_id=registry.plugin_id)
        return VerifyResult(percent >= spec["args"]["max"], evidence=f"{percent:.0f}% used")

    def largest_files() -> list[str]:
        """The ten largest files in the watched folder."""
        sizes = [(path.stat().st_size, path) for path in folder.rglob("*") if path.is_file()]
        return [f"{size:,} bytes: {path}" for size, path in sorted(sizes, reverse=True)[:10]]

    registry.register_tool(largest_files)
    registry.register_goal_verifier("full", is_full, "The disk is at least args.max percent full.")
    sdk.create_watch(
        watch_id="disk:full",  # so that a new folder replaces the watch, and does not add one
        condition=f"the disk of {folder} is nearly full",
        verifier="disk:full",
        verifier_args={"max": registry.config["max_percent"]},
        run_prompt="Look at the largest files, and tell the operator what could be deleted.",
        repeat=True,  # once for each crossing: it must fall below the threshold to fire again
    )
