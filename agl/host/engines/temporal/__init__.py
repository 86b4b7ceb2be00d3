"""The engine on Temporal: one workflow for each session or key, and an activity for each call."""

from agl._base import extras

extras.require("cluster", "A host on Temporal", "temporalio")

from agl.host.engines.temporal.engine import TemporalEngine  # noqa: E402

__all__ = ["TemporalEngine"]
