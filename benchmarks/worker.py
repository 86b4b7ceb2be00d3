"""Measures one workload for one contestant, inside that contestant's environment.

The variants of a job take turns, so that a change in the machine's mood falls on all of them.
It imports little, because the cold start is measured here too.
"""

import asyncio
import contextlib
import gc
import json
import sys
import time
from importlib import import_module
from pathlib import Path
from typing import Any

Sample = dict[str, float]


async def sample(trial: Any) -> Sample:
    wall, cpu = time.perf_counter(), time.process_time()
    found = await trial()
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    units = found.pop("units", 1)
    return {"cpu_s": cpu / units, "wall_s": wall / units, "peak_bytes": peak_bytes()} | found


def peak_bytes() -> int:
    if sys.platform == "linux":  # getrusage would include the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Bench:
    """What a workload is given: the contestant's module, and a count of model calls owed."""

    def __init__(self, contestant: Any, url: str) -> None:
        self.contestant = contestant
        self.url = url
        self.calls = 0


async def measure(job: dict[str, Any]) -> dict[str, Any]:
    bench = Bench(import_module(job["contestant"]), job["url"])
    module, _, name = job["workload"].partition(":")
    workload = getattr(import_module(module), name)
    samples: dict[str, list[Sample]] = {variant: [] for variant in job["variants"]}
    async with contextlib.AsyncExitStack() as stack:
        trials = [
            (samples[variant], await stack.enter_async_context(workload(bench, **options)))
            for variant, options in job["variants"].items()
        ]
        deadline = time.monotonic() + job["seconds"]
        while True:
            for taken, trial in trials:
                if taken or len(trials) > 1:
                    gc.collect()  # one trial's garbage is not the next one's cost
                taken.append(await sample(trial))
            trials.append(trials.pop(0))
            if time.monotonic() >= deadline:
                return {"samples": samples, "calls": bench.calls}


if __name__ == "__main__":
    Path("result.json").write_text(json.dumps(asyncio.run(measure(json.loads(sys.argv[1])))))
