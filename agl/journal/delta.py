"""How one dict became another, in space that goes by the change.

A list or text that gains a little at every step would fill a journal quadratically if each
version were stored whole. A delta has up to three parts: `set` (new values), `remove` (keys),
and `grow`, which holds `[offset, tail]` for a list or text and another delta for a dict.
"""

from typing import Any

from agl._base import jsonio

Delta = dict[str, Any]
_WORTH_SHARING_BYTES = 256


def delta(before: dict[str, Any], values: dict[str, Any], remove: list[str]) -> Delta:
    """What `patch` needs to give `before` these `values`, and to take the keys in `remove`."""
    grow = {k: g for k, v in values.items() if k in before and (g := _growth(before[k], v))}
    whole = {key: value for key, value in values.items() if key not in grow}
    return {"set": whole} | {k: part for k, part in (("grow", grow), ("remove", remove)) if part}


def patch(target: dict[str, Any], change: Delta) -> None:
    """Apply `change` in place. Doing so twice is harmless, as runs may share a list."""
    target.update(change["set"])
    for key in change.get("remove", ()):
        target.pop(key, None)
    for key, growth in change.get("grow", {}).items():
        kind = dict if isinstance(growth, dict) else type(growth[1])
        if not isinstance(target.get(key), kind):
            target[key] = kind()
        if kind is dict:
            patch(target[key], growth)
        elif kind is list:
            target[key][growth[0] : growth[0] + len(growth[1])] = growth[1]
        else:
            target[key] = target[key][: growth[0]] + growth[1]


def _growth(old: Any, new: Any) -> Delta | list[Any] | None:
    if type(old) is not type(new) or type(old) not in (str, list, dict):
        return None
    if len(encoded := jsonio.encode(old)) < _WORTH_SHARING_BYTES:
        return None
    if type(new) is dict:
        kept = [key for key in old if key in new]
        if kept != list(new)[: len(kept)]:  # reordered
            return None
        changed = {k: v for k, v in new.items() if k not in old or not _same(old[k], v)}
        return delta(old, changed, [key for key in old if key not in new])
    return [len(old), new[len(old) :]] if jsonio.encode(new[: len(old)]) == encoded else None


def _same(a: Any, b: Any) -> bool:
    """Stricter than `==`, to which 1 is True and a dict has no order."""
    return a is b or jsonio.encode(a) == jsonio.encode(b)
