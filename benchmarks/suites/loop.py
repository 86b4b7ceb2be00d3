"""The loop beside four agent libraries, and beside the floor."""

from benchmarks import workloads
from benchmarks.environments import CONTESTANTS
from benchmarks.lab import Lab
from benchmarks.report import ABSENT, Figure, at_least, at_most, duration, ratio, size, table, times

PEERS = ("agno", "openai-agents", "langchain", "pydantic-ai")
GUARDED = "agl with Trace and Budget"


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
    figures, targets = [], []
    for title, factor, workload, options in works:
        # A peer's trial is long enough to be steady; the short ones get more processes.
        few = {"seconds": 2, "processes": 3 if workload is workloads.cold_start else 1} | options
        more = {"seconds": 0.7, "processes": 3} | options
        found = {
            "agl": lab.measure("agl", workload, **more),
            GUARDED: lab.measure("agl", workload, **more, plugins="standard"),
            "floor": lab.measure("floor", workload, **more),
        } | {name: lab.measure(name, workload, **few) for name in peers}
        cpu = {name: each["cpu_s"] for name, each in found.items()}
        figures.append([title, *map(duration, cpu.values())])
        targets.append(_against_the_best(title, cpu, peers, factor))
        if workload is workloads.crowd:
            title, peak = "Their peak memory", found["agl"]["peak_bytes"]
            figures.append([title, *(size(each["peak_bytes"]) for each in found.values())])
            targets.append([title, *[ABSENT] * 4, "under 90 MB", at_most(peak, 90e6)])
    first = {"seconds": 0, "processes": 3, "cached": False}
    ever = [
        lab.measure("agl", workloads.cold_start, **first, plugins=p) for p in (None, "standard")
    ]
    others = [ABSENT] * (1 + len(peers))
    figures.append(
        ["The same, with no price cached", *(duration(e["cpu_s"]) for e in ever), *others]
    )
    names = ["agl", GUARDED, "Floor", *(CONTESTANTS[name].label for name in peers)]
    header = ["Work", "agl over the floor", "With Trace and Budget", "Best peer", "Peer over agl"]
    return f"{table(['Work', *names], figures)}\n\n{table([*header, 'Target', 'Result'], targets)}"


def _against_the_best(
    title: str, cpu: dict[str, Figure], peers: list[str], factor: float
) -> list[str]:
    best = min((name for name in peers if cpu[name]), key=lambda name: cpu[name] or 0, default="")
    lead = ratio(cpu.get(best), cpu["agl"])
    return [
        title,
        times(ratio(cpu["agl"], cpu["floor"])),
        times(ratio(cpu[GUARDED], cpu["floor"])),
        CONTESTANTS[best].label if best else ABSENT,
        times(lead),
        f"{factor}× or more",
        at_least(lead, factor),
    ]
