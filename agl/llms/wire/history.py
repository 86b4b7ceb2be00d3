"""A history as a request's JSON, encoded once and then only where it changes.

Anything may edit the messages in place, so a copy is kept to compare with. The copy shares its
strings with them, which makes that far cheaper than encoding. The unit is the turn: an
assistant message and all that follows up to the next, with each call given exactly one result.
"""

import itertools
import re

from agl._base import jsonio
from agl._base.messages import Message, common_prefix, no_result, text_of
from agl.llms.wire import Body, Format
from agl.llms.wire.draft import STATE
from agl.tools.toolbox import wire_name

_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_-]")


class EncodedHistory:
    def __init__(self, wire: Format, origin: str) -> None:
        self.system = ""  # for the formats that send it apart
        self._wire = wire
        self._origin = origin
        self._seen: list[Message] = []
        self._turns: list[tuple[int, int]] = []  # where each begins: message index, byte offset
        self._json = bytearray()  # the items, with commas between
        self._call_ids: dict[str, int] = {}  # where each was first used

    def update(self, messages: list[Message]) -> None:
        start = common_prefix(self._seen, messages)
        if start == len(messages) == len(self._seen):
            return
        only_grew = start == len(self._seen)
        self._seen[start:] = jsonio.clone(messages[start:])
        if not (only_grew and messages[start].get("role") == "assistant"):
            start = self._reopen_turn_before(start)
        while start < len(messages):
            end = start + 1
            while end < len(messages) and messages[end].get("role") != "assistant":
                end += 1
            self._add_turn(start, messages[start:end])
            start = end

    def body(self, fields: dict[str, object]) -> Body:
        """A whole request: `fields`, then the history. It is good until the next `update`."""
        head = jsonio.encode(fields)[:-1]
        opening = b',"%b":[' % self._wire.HISTORY_FIELD.encode()
        return head, opening, self._json, b"]}"

    def _reopen_turn_before(self, index: int) -> int:
        start = offset = 0
        while self._turns:
            start, offset = self._turns.pop()
            if start < index:
                break
        del self._json[offset:]
        while self._call_ids and next(reversed(self._call_ids.values())) >= start:
            self._call_ids.popitem()
        return start

    def _add_turn(self, start: int, turn: list[Message]) -> None:
        self._turns.append((start, len(self._json)))
        if start == 0 and not self._wire.INLINE_SYSTEM:
            prompts = []
            while turn and turn[0].get("role") in ("system", "developer"):
                prompts.append(text_of(turn.pop(0).get("content")))
            self.system = "\n\n".join(prompts)
        turn = _paired(turn)
        for position, call in enumerate((turn and turn[0].get("tool_calls")) or ()):
            # A name that the model made up would get every later request refused.
            if (name := wire_name(call["function"]["name"])) != call["function"]["name"]:
                turn[0] = jsonio.clone(turn[0])
                turn[0]["tool_calls"][position]["function"]["name"] = name
        if self._wire.UNIQUE_CALL_IDS:
            self._rename_calls(start, turn)
        if items := self._wire.items(turn, self._origin):
            self._json += b"," if self._json else b""
            self._json += memoryview(jsonio.encode(items))[1:-1]

    def _rename_calls(self, start: int, turn: list[Message]) -> None:
        """Other APIs' ids may repeat from turn to turn, or hold characters that this one bans."""
        for position, call in enumerate((turn and turn[0].get("tool_calls")) or ()):
            old = call["id"]
            if old in self._call_ids or _NOT_IN_AN_ID.search(old):
                new = f"{_NOT_IN_AN_ID.sub('_', old)}_{start}_{position}"
                turn[0] = jsonio.clone(turn[0])
                turn[0]["tool_calls"][position]["id"] = new
                for slot in turn[0].get(STATE, {}).get("layout", ()):
                    if slot.get("call") == old:
                        slot["call"] = new
                turn[position + 1] = turn[position + 1] | {"tool_call_id": new}
            self._call_ids.setdefault(old, start)


def all_paired(messages: list[Message]) -> list[Message]:
    """A whole history with each call given exactly one result, for a model that has no wire."""
    starts = [i for i, message in enumerate(messages) if message.get("role") == "assistant"]
    turns = (messages[a:b] for a, b in itertools.pairwise([0, *starts, len(messages)]))
    return [message for turn in turns for message in _paired(turn)]


def _paired(turn: list[Message]) -> list[Message]:
    """The turn with one result right after each call, in call order, and no other results."""
    rest = [message for message in turn if message.get("role") != "tool"]
    if not (turn and (calls := turn[0].get("tool_calls"))):
        return rest
    results = {m.get("tool_call_id"): m for m in reversed(turn) if m.get("role") == "tool"}
    return [turn[0], *(results.get(c["id"]) or no_result(c["id"]) for c in calls), *rest[1:]]
