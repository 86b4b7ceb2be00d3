"""Settings: the environment first, then `.env`.

`.env` is never copied into `os.environ`, so what it holds cannot reach a child process.
"""

import functools
import io
import os
import re
import sys
from pathlib import Path

from agl._base.text import read_text
from agl.errors import ConfigError


def get(name: str) -> str | None:
    """A setting's value. Blank counts as unset."""
    return lookup(name)[0]


def lookup(name: str) -> tuple[str | None, str]:
    """A setting's value and where it came from: `environment`, a file's path, or `default`."""
    if value := os.environ.get(name, "").strip():
        return value, "environment"
    if (path := env_file()) and (value := _parse(path, _stamp(path)).get(name, "")):
        return value, str(path)
    return None, "default"


def file_values() -> dict[str, str]:
    """All that `.env` sets."""
    path = env_file()
    return _parse(path, _stamp(path)) if path else {}


def env_file() -> Path | None:
    """The `.env` of the working directory, else that of the project which contains it."""
    here = Path.cwd()
    if (here / ".env").is_file():
        return here / ".env"
    for folder in (here, *here.parents):
        if (folder / "pyproject.toml").exists() or (folder / ".git").exists():
            return folder / ".env" if (folder / ".env").is_file() else None
    return None


def cache_dir() -> Path:
    """Where agl keeps what it can fetch or compute again. The folder may not exist yet."""
    if chosen := get("AGL_CACHE_DIR"):
        return Path(chosen).expanduser()
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(base or Path.home() / ".cache") / "agl"


def _stamp(path: Path) -> tuple[int, int]:
    stat = path.stat()
    return stat.st_mtime_ns, stat.st_size


@functools.lru_cache(maxsize=8)
def _parse(path: Path, stamp: tuple[int, int]) -> dict[str, str]:
    from dotenv import dotenv_values
    from dotenv.parser import parse_stream

    text = read_text(path)
    for binding in parse_stream(io.StringIO(text)):
        if binding.error:  # the line may hold a key, so only its number is shown
            source = binding.original.string
            line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
            raise ConfigError(f"{path}, line {line}: expected NAME=value, with any quotes closed.")
    values = dotenv_values(stream=io.StringIO(text))
    return {name.upper(): _unquote(value) for name, value in values.items() if value}


def _unquote(value: str) -> str:
    """Word processors curl the quotes that dotenv would have removed."""
    return re.sub(r"^[“‘](.*)[”’]$", r"\1", value.strip())
