"""How to reach a server: from arguments, one entry of a config, or an `mcpServers` file.

The same file serves other programs, so keys that only they know are passed over. A key that
looks like a slip for one of ours is an error.
"""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from agl._base import secrets, settings
from agl._base.checks import is_web_url
from agl._base.pasted import strict_json, unfenced
from agl._base.text import read_text
from agl.errors import ConfigError

CALL_TIMEOUT_S = 300.0
START_TIMEOUT_S = 60.0

_URL_KEYS = ("url", "serverurl", "httpurl")
_KEYS = (
    *("name", "command", "args", "env", "cwd", "headers", "type", "transport", *_URL_KEYS),
    *("only", "prefix", "guarded", "timeout", "start_timeout", "disabled", "enabled"),
)
_TYPES = ("stdio", "http", "streamablehttp", "sse")
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


@dataclass(frozen=True)
class Server:
    """One server. It has either a `command` or a `url`."""

    name: str
    command: tuple[str, ...] = field(default=(), repr=False)
    url: str = field(default="", repr=False)
    sse: bool = False
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: Path | None = None
    only: tuple[str, ...] | None = None
    prefix: str = ""
    guarded: bool | None = None
    timeout: float = CALL_TIMEOUT_S
    start_timeout: float = START_TIMEOUT_S


def server_of(given: Mapping[str, Any]) -> Server:
    """A checked server from an entry whose keys are in lower case. `None` means left out."""
    entry = {key: value for key, value in given.items() if value is not None}
    url = next((_text(entry, key).strip() for key in _URL_KEYS if entry.get(key)), "")
    command = _command(entry)
    if bool(url) == bool(command):
        raise ConfigError('give it either a "command" to start or a "url" to connect to.')
    kind = re.sub("[-_]", "", (_text(entry, "type") or _text(entry, "transport")).lower())
    if kind and kind not in _TYPES:
        raise ConfigError(f'its "type" is {kind!r}. Use stdio, http or sse.')
    env, headers = _pairs(entry, "env"), _pairs(entry, "headers")
    if env and url:
        raise ConfigError('"env" cannot reach a server at a URL. Send a key in "headers".')
    if headers and command:
        raise ConfigError('"headers" cannot reach a command. Give it a key in "env".')
    _check_and_remember(url, env, headers)
    if not isinstance(entry.get("guarded", False), bool):
        raise ConfigError('"guarded" is true or false.')
    return Server(
        name=_text(entry, "name") or _default_name(url, command),
        command=command,
        url=url,
        sse=kind == "sse" or (not kind and urlsplit(url).path.rstrip("/").endswith("/sse")),
        env=env,
        headers=headers,
        cwd=Path(_text(entry, "cwd")).expanduser().absolute() if entry.get("cwd") else None,
        only=_words(entry, "only") if "only" in entry else None,
        prefix=_text(entry, "prefix"),
        guarded=entry.get("guarded"),
        timeout=_seconds(entry, "timeout", CALL_TIMEOUT_S),
        start_timeout=_seconds(entry, "start_timeout", START_TIMEOUT_S),
    )


def from_entry(given: Any, name: str | None, folder: Path | None = None) -> list[Server]:
    """The server of an entry as a person writes it; none if it is switched off."""
    try:
        if not isinstance(given, Mapping):
            raise ConfigError('it must be an object with a "command" or a "url".')
        entry = {str(key).lower(): value for key, value in given.items()}
        name = name or entry.get("name")
        for key in entry:
            if key not in _KEYS and (close := get_close_matches(key, _KEYS, 1, 0.8)):
                raise ConfigError(f"it has an unknown key {key!r}. Did you mean {close[0]!r}?")
        if _switch(entry, "disabled", False) or not _switch(entry, "enabled", True):
            return []
        entry = {key: _expanded(entry[key]) for key in _KEYS if key in entry} | {"name": name}
        if folder and entry.get("cwd"):
            entry["cwd"] = folder / Path(_text(entry, "cwd")).expanduser()
        return [server_of(entry)]
    except ConfigError as error:
        raise ConfigError(f"MCP server{f' {name!r}' if name else ''}: {error}") from None


def from_file(path: Path) -> list[Server]:
    """The servers of an `mcpServers` file."""
    text = read_text(path)
    try:
        document = _parse(text)
        tables = [
            value
            for key, value in (document.items() if isinstance(document, dict) else ())
            if key.lower().replace("_", "") in ("mcpservers", "servers")
        ]
        if len(tables) != 1 or not isinstance(tables[0], dict):
            raise ConfigError('expected {"mcpServers": {"<name>": {"command": ...}}}.')
        entries = tables[0].items()
        return [s for name, entry in entries for s in from_entry(entry, name, path.parent)]
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply to be an mcpServers file.") from None


def _parse(text: str) -> Any:
    text = strict_json(unfenced(text))
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        cure = "Correct the JSON there."
        if text[error.pos : error.pos + 1] in ("“", "”", "'"):
            cure = 'JSON needs straight double quotes (").'
        elif not text.strip():
            cure = "The file is empty."
        elif "escape" in error.msg:
            cure = "Double each backslash in a path."
        raise ConfigError(
            f"line {error.lineno}, column {error.colno}: {error.msg}. {cure}"
        ) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ConfigError(f"{key!r} is there twice. Remove or rename one.")
        found[key] = value
    return found


def _expanded(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_expanded(item) for item in value]
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value


def _variable(found: re.Match[str]) -> str:
    value = settings.get(found[1])
    if value and secrets.is_secret_name(found[1]):
        secrets.remember(value)
    if value is None and found[2] is None:
        raise ConfigError(
            f"it uses ${{{found[1]}}}, which is not set. Set it, in .env for example."
        )
    return value or found[2]


def _command(entry: Mapping[str, Any]) -> tuple[str, ...]:
    if isinstance(entry.get("command"), list):
        return _words(entry, "command") + _words(entry, "args")
    program, arguments = _text(entry, "command").strip(), _words(entry, "args")
    if not program:
        return ()
    program = os.path.expanduser(program)  # noqa: PTH111  (Path would drop a leading ./)
    if arguments or os.path.exists(program):  # noqa: PTH110  (Path raises for a long line)
        return (program, *arguments)
    try:  # a whole command line; on Windows its backslashes are not escapes
        return tuple(shlex.split(program.replace("\\", "\\\\") if os.sep == "\\" else program))
    except ValueError:
        raise ConfigError("its command has a quote that is never closed.") from None


def _check_and_remember(url: str, env: dict[str, str], headers: dict[str, str]) -> None:
    if url and not is_web_url(url):
        raise ConfigError("its URL must begin with http:// or https:// and name a server.")
    for name, value in headers.items():
        if not ((name + value).isascii() and (name + value).isprintable()):
            raise ConfigError(f"its header {name!r} holds a line break or is not ASCII.")
    secrets.remember_headers(headers)
    for name, value in env.items():
        if secrets.is_secret_name(name) and not os.path.exists(value):  # noqa: PTH110
            secrets.remember(value)


def _default_name(url: str, command: Sequence[str]) -> str:
    if url:
        return urlsplit(url).hostname or "mcp"
    # `npx -y @scope/server-git@1` and `python server.py` are named for what they run.
    runners = re.compile(r"(python[\d.]*|npx|uvx?|node|bunx?|deno|pipx|run)(\.exe|\.cmd)?|-.*")
    named = next((word for word in command if not runners.fullmatch(Path(word).name)), "")
    stem = Path(Path(named).name.partition("@")[0]).stem
    return stem if re.fullmatch(r"[^\W\d][\w-]{0,39}", stem) else Path(command[0]).stem


def _text(entry: Mapping[str, Any], key: str) -> str:
    if not isinstance(value := entry.get(key, ""), str | os.PathLike):
        raise ConfigError(f'"{key}" must be text.')
    return _scalar(value, key)


def _scalar(value: Any, key: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str | int | float | os.PathLike) or "\0" in str(value):
        raise ConfigError(f'"{key}" may hold only plain text and numbers.')
    return str(value)


def _words(entry: Mapping[str, Any], key: str) -> tuple[str, ...]:
    if not isinstance(value := entry.get(key, ()), list | tuple | set | frozenset):
        raise ConfigError(f'"{key}" must be a list, like ["a", "b"].')
    words = [_scalar(item, key) for item in value]
    return tuple(words if isinstance(value, list | tuple) else sorted(words))


def _pairs(entry: Mapping[str, Any], key: str) -> dict[str, str]:
    if not isinstance(value := entry.get(key, {}), Mapping):
        raise ConfigError(f'"{key}" must map names to values, like {{"NAME": "value"}}.')
    return {str(name): _scalar(item, key) for name, item in value.items() if item is not None}


def _switch(entry: Mapping[str, Any], key: str, default: bool) -> bool:
    if (value := str(entry.get(key, default)).lower()) not in ("true", "false"):
        raise ConfigError(f'"{key}" is true or false.')
    return value == "true"


def _seconds(entry: Mapping[str, Any], key: str, default: float) -> float:
    with contextlib.suppress(ValueError):
        if (seconds := float(str(entry.get(key, default)))) > 0:
            return seconds
    raise ConfigError(f'"{key}" is a number of seconds above 0.')
