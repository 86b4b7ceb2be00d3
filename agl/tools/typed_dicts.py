"""`typing.TypedDict` on Python 3.11, where pydantic takes only the one in `typing_extensions`."""

import sys
import types
import typing
from collections.abc import Mapping
from typing import Any

import typing_extensions


def portable(hint: Any, names: Mapping[str, Any] | None = None) -> Any:
    """`hint`, or a tuple of hints, with a twin that pydantic takes for each `TypedDict` in it.

    Args:
        names: What postponed annotations may use, besides the names in their own module.
    """
    return hint if sys.version_info >= (3, 12) else _converted(hint, names, {})


def _converted(hint: Any, names: Any, twins: dict[type, Any]) -> Any:
    if typing.is_typeddict(hint):
        return twins.get(hint) or _twin(hint, names, twins)
    if isinstance(hint, tuple):
        return tuple(_converted(each, names, twins) for each in hint)
    if (origin := typing.get_origin(hint)) is None:
        return hint
    old = getattr(hint, "__args__", ())
    new = _converted(old, names, twins)
    if all(a is b for a, b in zip(old, new, strict=True)):
        return hint
    if isinstance(hint, types.UnionType):
        return typing.Union[new]  # noqa: UP007
    return origin[new] if isinstance(hint, types.GenericAlias) else hint.copy_with(new)


def _twin(original: Any, names: Any, twins: dict[type, Any]) -> Any:
    make: Any = typing_extensions.TypedDict
    twin = twins[original] = make(original.__name__, {})  # before its fields, which may name it
    try:
        fields = typing.get_type_hints(original, include_extras=True)
    except NameError:  # it was defined inside a function
        fields = typing.get_type_hints(original, localns=names, include_extras=True)
    twin.__annotations__ = {key: _converted(hint, names, twins) for key, hint in fields.items()}
    for name in ("__doc__", "__module__", "__required_keys__", "__pydantic_config__"):
        if hasattr(original, name):
            setattr(twin, name, getattr(original, name))
    return twin
