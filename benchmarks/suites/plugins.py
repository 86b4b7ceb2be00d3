"""What hooks, the built-in plugins and `Agent` add to a step of a bare `Loop`."""

from benchmarks import workloads
from benchmarks.lab import Lab
from benchmarks.report import ABSENT, at_most, difference, duration, ratio, table, times

NOISE = 1.03  # the second bare loop shows how far this run's own figures stray


def run(lab: Lab) -> str:
    steps = 40 if lab.quick else 200
    short, long = {"steps": 10, "runs": 5}, {"steps": steps, "size": 2048}
    # Options, then the target: a factor ("times"), or seconds more ("plus").
    short_cases = {
        "A second bare `Loop`, to show the noise": ({}, None),
        "A plugin with none of a step's hooks": ({"plugins": "bystander"}, ("times", NOISE)),
        "A plugin with four empty hooks": ({"plugins": "listener"}, None),
        "`Agent`": ({"as_agent": True}, ("times", 1.1)),
    }
    long_cases = {
        "Trace and Budget": ({"plugins": "standard"}, None),
        "The production preset": ({"plugins": "production", "whole": False}, ("plus", 0.3e-3)),
        "The same, with Compact never cutting": ({"plugins": "uncut"}, ("plus", 0.3e-3)),
        "`Agent`": ({"as_agent": True}, ("times", 1.1)),
    }
    return "\n\n".join(
        [
            _over_a_bare_loop(lab, "A step of a 10-step run", short, short_cases),
            _over_a_bare_loop(lab, f"A step of a {steps}-step run", long, long_cases),
        ]
    )


def _over_a_bare_loop(
    lab: Lab, title: str, work: dict[str, int], cases: dict[str, tuple[dict, tuple | None]]
) -> str:
    variants = {"": work} | {name: work | options for name, (options, _) in cases.items()}
    found = lab.compare("agl", workloads.step, variants, seconds=10, processes=3)
    bare = found[""]["cpu_s"]
    rows = [["A bare `Loop`", duration(bare), *[ABSENT] * 4]]
    for name, (_, target) in cases.items():
        cpu = found[name]["cpu_s"]
        added, factor = difference(cpu, bare), ratio(cpu, bare)
        match target:
            case ("times", limit):
                verdict = [f"at most {limit}×", at_most(factor, limit)]
            case ("plus", limit):
                verdict = [f"adds at most {duration(limit)}", at_most(added, limit)]
            case _:
                verdict = [ABSENT, ABSENT]
        rows.append([name, duration(cpu), duration(added), times(factor), *verdict])
    return table([title, "CPU", "Added", "Over bare", "Target", "Result"], rows)
