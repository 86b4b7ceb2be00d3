"""The child's side: set the limits, offer `tools`, run the script. It needs only the stdlib.

Standard input and output carry JSON lines to and from the host, so what the script prints is sent
to standard error.
"""

import contextlib
import json
import linecache
import os
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, TextIO

SCRIPT = "<script>"


class ToolError(Exception):
    """A tool failed, or was denied."""


class Tools:
    def __init__(self, from_host: TextIO, to_host: TextIO) -> None:
        self._from_host, self._to_host, self._lock = from_host, to_host, threading.Lock()

    def __getattr__(self, name: str) -> Callable[..., str]:
        if name.startswith("__"):
            raise AttributeError(name)

        def call(*unnamed: Any, **arguments: Any) -> str:
            if unnamed:
                raise TypeError(f"Name the arguments, as in tools.{name}(key=value).")
            with self._lock:
                print(json.dumps([name, arguments], default=str), file=self._to_host, flush=True)
                result: str = json.loads(self._from_host.readline())
            if result.startswith("error:"):
                raise ToolError(result.removeprefix("error:").strip())
            return result

        return call


def limit_memory(size: int) -> None:
    if sys.platform != "win32":
        import resource

        for kind, most in (("RLIMIT_DATA", size), ("RLIMIT_FSIZE", size), ("RLIMIT_CORE", 0)):
            with contextlib.suppress(ValueError, OSError):  # one that is lower already
                resource.setrlimit(getattr(resource, kind), (most, most))
        if sys.platform == "linux":  # shared mappings are not data; libraries reserve far more
            with contextlib.suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_AS, (size * 4, size * 4))


def main() -> None:
    from_host, to_host = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    job = json.loads(from_host.readline())
    limit_memory(job["memory_mb"] * 2**20)
    code = job["code"]
    linecache.cache[SCRIPT] = (len(code), None, code.splitlines(keepends=True), SCRIPT)
    module = sys.modules["__main__"] = type(sys)("__main__")
    module.__dict__.update(tools=Tools(from_host, to_host), ToolError=ToolError)
    sys.modules["tools"] = module.tools  # models like to import it
    try:
        exec(compile(code, SCRIPT, "exec"), module.__dict__)
    except Exception as error:
        module.__dict__.clear()  # it may hold all the memory there is
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack if frame.filename != "<string>"]
        sys.stderr.writelines(report.format())
        if isinstance(error, MemoryError):
            print(f"The limit is {job['memory_mb']} MB.", file=sys.stderr)
        sys.exit(1)


if __name__ == "__main__":
    main()
