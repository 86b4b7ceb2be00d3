"""Where turns are kept and run. A host has two such places, and the same logic serves both."""

import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from agl.host.engines import Engine
from agl.store import Store

if TYPE_CHECKING:
    from agl.journal import Journal


@dataclass(frozen=True, slots=True, eq=False)
class Space:
    """The stored space outlives the process. The incognito one is this process's memory."""

    store: Store
    engine: Engine
    journal: "Journal"
    incognito: bool = False
    shared: bool = False  # whether other processes use it too
    closed: threading.Event = field(default_factory=threading.Event)
