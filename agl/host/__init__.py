"""An agent that stays up: sessions, memory, schedules, watches and plugins, across crashes."""

from agl.host.clock import Clock
from agl.host.config import Config, SubagentConfig
from agl.host.errors import Conflict, NotFound, QueueFull, Unavailable
from agl.host.feed import TurnEvent
from agl.host.host import Host
from agl.host.manifests import PluginInfo
from agl.host.registry import Registry
from agl.host.scheduler import ACTIVITY
from agl.host.turn import Turn, TurnFailed
from agl.host.verifiers import VerifyContext, VerifyResult
from agl.store import StoreError
from agl.store.records import (
    BackgroundJob,
    Delegation,
    GoalState,
    Job,
    Page,
    Session,
    Spend,
    TurnRecord,
    Watch,
)

__all__ = [
    "ACTIVITY",
    "BackgroundJob",
    "Clock",
    "Config",
    "Conflict",
    "Delegation",
    "GoalState",
    "Host",
    "Job",
    "NotFound",
    "Page",
    "PluginInfo",
    "QueueFull",
    "Registry",
    "Session",
    "Spend",
    "StoreError",
    "SubagentConfig",
    "Turn",
    "TurnEvent",
    "TurnFailed",
    "TurnRecord",
    "Unavailable",
    "VerifyContext",
    "VerifyResult",
    "Watch",
]
