"""The loop beside four agent libraries, and beside the floor."""

from benchmarks import workloads
from benchmarks.environments import CONTESTANTS
from benchmarks.lab import Lab
from benchmarks.report import ABSENT, Figure, at_least, at_most, duration, ratio, size, table, times

PEERS = ("agno", "openai-agents", "langchain", "pydantic-ai")


def run(lab: Lab) -> str:
    steps, words, runs = (40, 500, 50) if lab.quick else (200, 2000, 500)
    works = [
        ("A step of a 10-step run", 4, workloads.step, {"steps": 10, "runs": 5}),
        (
            f"A step of a {steps}-step run, 2 KB results",
            12,
            workloads.step,
            {"steps": steps, "size": 2048},
        ),
        ("A streamed chunk", 10, workloads.chunk, {"words": words}),
        (f"{runs} concurrent 5-step runs", 7, workloads.crowd, {"runs": runs, "seconds": 0}),
        ("Import, build and a first run", 2.5, workloads.cold_start, {"seconds": 0}),
    ]
    peers = [name for name in PEERS if name in lab.chosen]
    rows = []
    for title, factor, workload, options in works:
        # A peer's trial is long enough to be steady; the short ones get more processes.
        few = {"seconds": 2, "processes": 3 if workload is workloads.cold_start else 1} | options
        more = {"seconds": 0.7, "processes": 3} | options
        found = {name: lab.measure(name, workload, **more) for name in ("agl", "floor")}
        found |= {name: lab.measure(name, workload, **few) for name in peers}
        cpu = {name: each["cpu_s"] for name, each in found.items()}
        best = min(filter(None, map(cpu.get, peers)), default=None)
        rows.append([title, *map(duration, cpu.values()), *_lead(best, cpu["agl"], factor)])
        if workload is workloads.crowd:
            peaks = [each["peak_bytes"] for each in found.values()]
            verdict = [ABSENT, "under 90 MB", at_most(peaks[0], 90e6)]
            rows.append(["Their peak memory", *map(size, peaks), *verdict])
        elif workload is workloads.cold_start:
            first = lab.measure("agl", workload, **more, cached=False)["cpu_s"]
            cells = [duration(first), *[ABSENT] * (1 + len(peers)), *_lead(best, first, factor)]
            rows.append(["The same, with no price cached", *cells])
    names = ["agl", "Floor", *(CONTESTANTS[name].label for name in peers)]
    return table(["Work", *names, "Best peer over agl", "Target", "Result"], rows)


def _lead(best: Figure, ours: Figure, factor: float) -> list[str]:
    lead = ratio(best, ours)
    return [times(lead), f"{factor}× or more", at_least(lead, factor)]
