"""Optional dependencies: a missing one is an error that says how to install it."""

from importlib.util import find_spec

from agl.errors import ConfigError


def installed(*modules: str) -> bool:
    """Whether every one of `modules` could be imported."""
    try:
        return all(find_spec(module) for module in modules)
    except (ImportError, ValueError):
        return False


def require(extra: str, purpose: str, *modules: str) -> None:
    """Raise `ConfigError` unless the `modules` that `extra` brings are installed."""
    if not installed(*modules):
        raise ConfigError(
            f"{purpose} needs agl's {extra!r} extra. In a clone of agl, run "
            f"pip install '.[{extra}]'; from git, pip install 'agl[{extra}] @ git+<URL>'."
        )
