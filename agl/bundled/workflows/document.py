"""YAML as a recipe needs it: every scalar is text, so `no`, `010` and `12:30` stay as typed."""

import re
from typing import Any

import yaml

from agl import ConfigError

MAX_CHARS = 256 * 1024
MAX_DEPTH = 12
MAX_VALUES = 20_000  # aliases count each time, so that a few lines cannot unfold into millions

_NULLS = ("", "~", "null", "Null", "NULL")
_FENCE = re.compile(r"\A\s*```\w*[ \t]*(?=\r?\n)")  # as pasted from a chat
_NO_BREAK = "\xa0"


def load(text: str) -> Any:
    """Dicts, lists and strings. A key with no value is left out."""
    if len(text) > MAX_CHARS:
        raise ConfigError(f"A recipe has at most {MAX_CHARS:,} characters.")
    text, fenced = _FENCE.subn("", text.removeprefix("\ufeff"))
    if fenced:
        text = text.rstrip().removesuffix("```")
    try:
        return _Reader().value(yaml.compose(text, _Composer), MAX_DEPTH)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cure = "Indent with spaces, and quote text that holds a colon or starts with a brace"
        if _NO_BREAK in text:
            cure = "The recipe has no-break spaces (U+00A0): replace them with plain ones"
        problem = f"Line {line} is not valid YAML: {error.problem!s:.200}"
        raise ConfigError(f"{problem}. {cure}.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"The recipe is not valid YAML: {str(error).splitlines()[0]}.") from None


class _Composer(yaml.BaseLoader):
    _depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        try:
            if self._depth > MAX_DEPTH:
                raise _too_much()
            return super().compose_node(parent, index)
        finally:
            self._depth -= 1


class _Reader:
    def __init__(self) -> None:
        self._values, self._chars = 0, 0

    def value(self, node: yaml.Node | None, depth: int) -> Any:
        self._values += 1
        if depth == 0 or self._values > MAX_VALUES or self._chars > 4 * MAX_CHARS:
            raise _too_much()
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth - 1) for item in node.value]
        if not isinstance(node, yaml.ScalarNode) or (not node.style and node.value in _NULLS):
            return None
        self._chars += len(node.value)
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, line = self.value(key_node, depth - 1), key_node.start_mark.line + 1
            if not isinstance(key, str):
                raise ConfigError(f"Line {line}: put quotes around text that starts with a brace.")
            if (key := key.lower().replace("-", "_")) in own:
                raise ConfigError(f"Line {line}: the key {key!r:.70} is given twice. Remove one.")
            value = self.value(value_node, depth - 1)
            if key == "<<" and isinstance(value, dict):
                merged |= value
            else:
                own[key] = value
        return {key: value for key, value in (merged | own).items() if value is not None}


def _too_much() -> ConfigError:
    return ConfigError("The recipe is nested too deeply, or holds too many values.")
