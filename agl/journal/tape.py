"""The records of a tree of runs, by key.

A resumed run executes from its start, and wherever a key already has a record, takes the record
in place of doing the work. docs/journal.md lists the keys.

A failure that is worth another try is held back, and written only before a record that may build
on it. If none comes, a resume finds no trace of the failure.
"""

import dataclasses
import math
import re
from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Any

from agl._base import jsonio
from agl.errors import JournalError
from agl.journal.backend import Claim, Record
from agl.run import ToolCall, Usage

FORMAT_VERSION = 1


class Reel:
    """Every record under one root id, and the claim under which more are written."""

    def __init__(self, run_id: str, records: Iterable[Record], claim: Claim | None = None) -> None:
        self.claim = claim
        self.released = False  # whether the claim has been given up
        self.bodies = dict(records)
        self.asked: dict[str, ToolCall] = {}  # deferred calls, by the id that a person decides
        self._places: dict[str, str] = {}  # the keys that those were read from
        self.spent: dict[str, list[Usage]] = defaultdict(list)  # by run prefix, children included
        self.asides_used: set[str] = set()
        self.held: deque[Record] = deque()
        key = "start"
        try:
            if key in self.bodies and jsonio.decode(self.bodies[key])["v"] > FORMAT_VERSION:
                raise JournalError(
                    f"Run {run_id!r} was recorded by a newer agl. Upgrade agl to open it."
                )
            for key, body in self.bodies.items():
                record = jsonio.decode(body)  # every one, so that damage shows before any work
                if not key.startswith("decision:"):
                    self.index(key, record)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise JournalError(
                f"The record {key!r} of run {run_id!r} is damaged. Restore the journal from a "
                "backup, or choose another run_id."
            ) from error

    def index(self, key: str, record: Any) -> None:
        kind = _kind(key)
        if kind in ("llm", "aside"):
            usage, path = Usage(**record["usage"]), key.split("/")[:-1]
            for depth in range(len(path) + 1):
                self.spent["".join(f"{part}/" for part in path[:depth])].append(usage)
        elif kind == "call" and record.get("id"):
            self.asked[record["id"]] = {k: record[k] for k in ("id", "name", "arguments")}
            self._places[record["id"]] = key

    def undecided(self) -> list[ToolCall]:
        """The recorded calls that wait, in call order. Parallel ones are written in any order."""
        waiting = [call_id for call_id in self._places if self.decision(call_id) is None]
        waiting.sort(key=lambda call_id: _position(self._places[call_id]))
        return [self.asked[call_id] for call_id in waiting]

    def ask(self, call: ToolCall) -> ToolCall:
        """`call` under an id that no other deferred call of this tree has."""
        call_id, copies = call["id"], 1
        while call_id in self.asked:
            call_id = f"{call['id']}-{(copies := copies + 1)}"
        asked = self.asked[call_id] = call | {"id": call_id}
        return asked

    def decision(self, call_id: str) -> dict[str, Any] | None:
        body = self.bodies.get(f"decision:{call_id}")
        return jsonio.decode(body) if body else None


@dataclasses.dataclass(slots=True)
class Tape:
    """One run's part of a reel. With no claim it can be read, and what is written is dropped."""

    reel: Reel
    prefix: str = ""

    def get(self, key: str) -> Any:
        body = self.reel.bodies.get(self.prefix + key)
        return None if body is None else jsonio.decode(body)

    def __contains__(self, key: str) -> bool:
        return self.prefix + key in self.reel.bodies

    async def put(self, key: str, value: Any) -> None:
        if claim := self.reel.claim:
            body = jsonio.encode(value)
            while self.reel.held:
                await claim.append(*self.reel.held.popleft())
            await claim.append(self.prefix + key, body)
            self.reel.bodies[self.prefix + key] = body
            if self.prefix:  # a child that is tried again in this process looks up its spend
                self.reel.index(self.prefix + key, value)

    def hold(self, key: str, value: Any) -> None:
        """Record something only if a `put` follows."""
        body = self.reel.bodies[self.prefix + key] = jsonio.encode(value)
        self.reel.held.append((self.prefix + key, body))

    async def note(self, key: str, value: Any) -> None:
        """Record a start, a route or an end: no work in itself, so it waits with what is held."""
        if self.reel.held:
            self.hold(key, value)
        else:
            await self.put(key, value)

    def child(self, key: str) -> "Tape":
        return Tape(self.reel, f"{self.prefix}{key}/")


def _kind(key: str) -> str:
    return key.rpartition("/")[2].partition(":")[0]


def _position(key: str) -> list[str | int]:
    """Sorts calls' keys by their numbers, with a subagent's calls in the place of its own."""
    parts = re.split(r"([0-9]+)", "".join(key.rsplit("call:", 1)))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def unstorable(value: Any, depth: int = 0) -> str | None:
    """What in `value` would not come back from JSON as itself, if anything."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return None
    if kind is float:
        return None if math.isfinite(value) else f"the number {value}"
    if depth == jsonio.MAX_DEPTH:
        return f"data nested more than {depth} deep"
    if isinstance(value, dict):
        if any(type(key) is not str for key in value):
            return "a dict whose keys are not all strings"
        value = value.values()
    elif kind is not list and kind is not tuple:
        return f"a value of type {kind.__name__}"
    return next(filter(None, (unstorable(item, depth + 1) for item in value)), None)
