"""The embedded model: llama.cpp, started and stopped by agl, so that it runs with no key.

It speaks HTTP on loopback, so it goes through the same transport as a hosted model.
"""

import threading
from pathlib import Path

from agl._base import extras, system
from agl.llms.local import models
from agl.llms.local.server import Served, Server, Tuning

__all__ = ["Served", "available", "serve"]

_MODULES = ("xllamacpp", "huggingface_hub")
_starting = threading.Lock()
_by_spec: dict[str, Server] = {}
_by_file: dict[Path, Server] = {}


def available() -> bool:
    """Whether the `local` extra is installed."""
    return extras.installed(*_MODULES)


def serve(spec: str) -> Served:
    """The running server of a model, which is fetched and started if need be.

    Args:
        spec: Empty for the default model, `<hub repo>[/<file>]`, or the path of a GGUF file.

    Raises:
        ConfigError: The model cannot be found, fetched or loaded.
    """
    spec = spec.strip()
    if server := _running(_by_spec.get(spec)):
        return server.served
    extras.require("local", "The embedded model", *_MODULES)
    with _starting:
        if not _running(_by_spec.get(spec)):
            tuning = Tuning.from_settings()  # before a long download, in case it is wrong
            path = models.locate(spec).absolute()
            if not _running(_by_file.get(file := path.resolve())):
                _by_file[file] = Server(path, tuning)
            _by_spec[spec] = _by_file[file]
        return _by_spec[spec].served


def _running(server: Server | None) -> Server | None:
    return server if server and server.running() else None


def _renew_lock() -> None:
    global _starting
    _starting = threading.Lock()


system.after_fork(_renew_lock)
