"""The child process that holds llama.cpp. It is run as a script, and imports nothing of agl's.

It reads its options as one line of JSON, answers with its address, and ends when its standard
input closes, which happens however the parent dies.
"""

import json
import os
import sys
from typing import Any


def load(order: dict[str, Any]) -> Any:
    import xllamacpp  # type: ignore[import-untyped]

    options = xllamacpp.CommonParams()
    options.model.path, options.model_alias = order["path"], {order["name"]}
    options.cpuparams.n_threads = order["threads"]
    options.cpuparams_batch.n_threads = order["prompt_threads"]
    for name, value in order["options"].items():
        setattr(options, name, value)
    return xllamacpp.Server(options)


def main() -> None:
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever llama.cpp prints belongs to the log
    order = json.loads(sys.stdin.buffer.readline())
    sys.path[:] = order["import_path"]
    try:
        server = load(order)
    except ImportError as error:
        sys.exit(f"{error} (on Debian and Ubuntu, llama.cpp needs the package libgomp1)")
    except RuntimeError:  # it says nothing; llama.cpp has logged the cause
        sys.exit(1)
    try:
        print(server.listening_address, file=answer, flush=True)
        sys.stdin.buffer.read()
    finally:
        os._exit(0)  # an orderly exit hangs or crashes if a reply is under way


if __name__ == "__main__":
    main()
