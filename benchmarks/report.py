"""Figures as Markdown. `None` is a figure that was not measured, and never meets a target."""

import os
import platform
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

Figure = float | None
ABSENT = "–"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def duration(seconds: Figure) -> str:
    return _scaled(seconds, {"s": 1, "ms": 1e-3, "µs": 1e-6})


def size(count: Figure) -> str:
    return _scaled(count, {"MB": 1e6, "kB": 1e3})


def times(factor: Figure) -> str:
    return ABSENT if factor is None else f"{_digits(factor)}×"


def ratio(a: Figure, b: Figure) -> Figure:
    return None if a is None or not b else a / b


def difference(a: Figure, b: Figure) -> Figure:
    return None if a is None or b is None else a - b


def at_least(found: Figure, target: float) -> str:
    return "not measured" if found is None else "met" if found >= target else "**missed**"


def at_most(found: Figure, target: float) -> str:
    return at_least(None if found is None else -found, -target)


def caption(versions: Iterable[str], *, quick: bool) -> str:
    cpu = platform.machine()
    with suppress(OSError, IndexError):
        cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    return (
        f"{'Quick mode: smaller work than the targets are set for. ' if quick else ''}"
        f"Measured on {date.today()}: {os.cpu_count()} CPUs ({cpu}), {platform.system()}, "
        f"Python {platform.python_version()}; {', '.join(versions)}."
    )


def rewrite(page: str, suite: str, tables: str) -> str:
    """`page` with `tables` between the suite's two marks."""
    opening, closing = f"<!-- {suite} -->", f"<!-- /{suite} -->"
    before, _, rest = page.partition(opening)
    _, found, after = rest.partition(closing)
    if not found:
        raise ValueError(f"The page has no place for {suite!r}. Add {opening} and {closing}.")
    return f"{before}{opening}\n{tables}\n{closing}{after}"


def _scaled(value: Figure, units: dict[str, float]) -> str:
    if value is None:
        return ABSENT
    unit = next((unit for unit, scale in units.items() if abs(value) >= scale), list(units)[-1])
    return f"{_digits(value / units[unit])} {unit}"


def _digits(value: float) -> str:
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"
