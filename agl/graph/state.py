"""A graph's state: what a node reads, and how a wave's writes become the next state."""

from collections.abc import Callable, Mapping
from typing import Any

from agl._base import jsonio
from agl.errors import GraphError, JournalError
from agl.journal.tape import unstorable

State = dict[str, Any]
Reducer = Callable[[Any, Any], Any]
EMIT = "_emit"


def same(a: Any, b: Any) -> bool:
    try:
        return a is b or (type(a) is type(b) and bool(a == b))
    except Exception:  # an array's comparison has no single answer
        return False


def changes(before: State, after: Mapping[str, Any]) -> State:
    return {
        k: v for k, v in after.items() if k != EMIT and not (k in before and same(before[k], v))
    }


def updates_from(node: str, returned: Any, before: State) -> State:
    """What a node's function wrote. One that returns its whole state wrote what differs."""
    if returned is None:
        return {}
    if not isinstance(returned, Mapping):
        raise GraphError(
            f"Node {node!r} returned a value of type {type(returned).__name__}. "
            "Return a dict of updates, or None."
        )
    return changes(before, returned) if EMIT in returned else dict(returned)


def as_stored(updates: State, owner: str) -> State:
    """`updates` as a resumed run would read them, so that both runs see the same."""
    for key, value in updates.items():
        if problem := unstorable({key: value}):
            raise JournalError(
                f"{owner} has {problem} under the key {key!r}, which the journal cannot store. "
                "Use text, numbers, booleans, None, lists and dicts."
            )
    stored: State = jsonio.decode(jsonio.encode(updates))
    return stored


def merge(state: State, writes: list[tuple[str, State]], reducers: dict[str, Reducer]) -> None:
    """Apply one wave's writes, given in node order. A conflict changes nothing."""
    merged: State = {}
    writers: dict[str, str] = {}
    for node, updates in writes:
        for key, value in updates.items():
            if key in reducers:
                if key not in merged and key not in state:
                    merged[key] = jsonio.clone(value)
                else:  # on a copy, in case the reducer works in place
                    so_far = merged[key] if key in merged else jsonio.clone(state[key])
                    merged[key] = reducers[key](so_far, value)
            elif len(writes) == 1 or not (key in state and same(state[key], value)):
                if key in merged and not same(merged[key], value):
                    raise GraphError(
                        f"Nodes {writers[key]!r} and {node!r} wrote different values to {key!r} "
                        f"in one wave. Use two keys, or Graph(reducers={{{key!r}: fn}})."
                    )
                merged[key], writers[key] = value, node
    state.update(merged)
