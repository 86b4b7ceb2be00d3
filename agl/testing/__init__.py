"""Test your agents offline: a scripted model, a scripted server, and replays of real runs."""

from typing import TYPE_CHECKING

from agl._base.lazy import exports

if TYPE_CHECKING:
    from agl.testing.host import HostHarness, ManualClock
    from agl.testing.model import ScriptedLLM, tool_call
    from agl.testing.replay import assert_replays
    from agl.testing.server import Raw, Request, ScriptedServer
else:
    __getattr__, __dir__ = exports(
        globals(),
        {
            "host": "HostHarness ManualClock",
            "model": "ScriptedLLM tool_call",
            "replay": "assert_replays",
            "server": "Raw Request ScriptedServer",
        },
    )

__all__ = [
    "HostHarness",
    "ManualClock",
    "Raw",
    "Request",
    "ScriptedLLM",
    "ScriptedServer",
    "assert_replays",
    "tool_call",
]
