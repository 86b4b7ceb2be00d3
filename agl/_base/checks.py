"""Checks on what callers pass in, so that a wrong option reads the same wherever it is given."""

from numbers import Real
from urllib.parse import urlsplit

from agl.errors import AglError, ConfigError


def whole_number(
    name: str, value: object, *, least: int = 1, error: type[AglError] = ConfigError
) -> int:
    """`value`, if it is a whole number of `least` or more."""
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise error(f"{name} must be a whole number of {least} or more, not {value!r:.60}.")
    return value


def time_limit(name: str, value: object, *, error: type[AglError] = ConfigError) -> float:
    """`value`, if it is a number of seconds above 0."""
    if isinstance(value, bool) or not (isinstance(value, Real) and float(value) > 0):
        raise error(f"{name} must be a number of seconds above 0, not {value!r:.60}.")
    return float(value)


def is_web_url(url: str) -> bool:
    """Whether `url` is http or https, and names a server that could be dialled."""
    try:
        parts = urlsplit(url.strip())
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
