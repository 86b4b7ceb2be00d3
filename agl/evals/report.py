"""What a comparison found: each trial, each model's score, and both as JSON and CSV."""

import csv
import dataclasses
import io
import math
import re
import statistics
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from agl._base import jsonio, secrets
from agl.evals.cases import Case

FORMAT_VERSION = 1
_Z = statistics.NormalDist().inv_cdf(0.975)
# A spreadsheet set to split at semicolons or tabs would start a cell after one, or on a new line.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[ "]{0,99}[=+\-@＝＋－＠])""")


@dataclass(frozen=True, slots=True)
class Trial:
    """One case, put once to one model.

    Attributes:
        status: `pass`, `fail` for a wrong answer, or how else the run ended, such as `error`.
        feedback: Why it did not pass.
        cost_usd: What the agent spent, without the judge that graded it.
        resumed: Whether some or all of it came from the journal.
    """

    model: str
    case: str
    repeat: int
    status: str
    answer: str
    feedback: str
    cost_usd: float | None
    ms: int
    tokens: int
    run_id: str
    resumed: bool

    @property
    def passed(self) -> bool:
        return self.status == "pass"


@dataclass(frozen=True, slots=True)
class Score:
    """One model's trials, summed up. With no trials, each figure is `None`.

    Attributes:
        errors: Trials that ended in an error. They count as not passed.
        interval: The 95% confidence interval of `pass_rate`.
        cost_usd: The mean cost of a trial.
    """

    model: str
    trials: int = 0
    passed: int = 0
    errors: int = 0
    pass_rate: float | None = None
    interval: tuple[float, float] | None = None
    cost_usd: float | None = None
    median_ms: int | None = None
    p95_ms: int | None = None


@dataclass(frozen=True)
class Report:
    """The outcome of `compare`.

    Attributes:
        cost_usd: All that was spent, judges and resumed work included.
        stopped: Why some trials were not run, if some were not.
    """

    models: list[str]
    cases: list[Case] = dataclasses.field(repr=False)
    repeats: int
    trials: list[Trial] = dataclasses.field(repr=False)
    cost_usd: float | None
    stopped: str | None = None

    @cached_property
    def scores(self) -> dict[str, Score]:
        """By model, in the order that they were given."""
        return {m: _score(m, [t for t in self.trials if t.model == m]) for m in self.models}

    @property
    def planned(self) -> int:
        return len(self.models) * len(self.cases) * self.repeats

    def json(self) -> str:
        """The scores, the cases and every trial."""
        cases = [{"id": c.id, "task": c.task, "expected": c.expected} for c in self.cases]
        document: dict[str, Any] = {"v": FORMAT_VERSION, "scores": list(self.scores.values())}
        document |= {"repeats": self.repeats, "cost_usd": self.cost_usd, "stopped": self.stopped}
        document |= {"cases": cases, "trials": self.trials}
        return secrets.scrub(jsonio.encode(document).decode())

    def csv(self) -> str:
        """A row for each trial. Where text could be read as a formula, it gets a `'` in front."""
        names = [field.name for field in dataclasses.fields(Trial)]
        writer = csv.writer(buffer := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(names)
        for trial in self.trials:
            cells = (getattr(trial, name) for name in names)
            writer.writerow(_inert(c) if isinstance(c, str) else c for c in cells)
        return buffer.getvalue()

    def html(self, title: str = "eval") -> str:
        """One page that needs no script and no network, with a plot of cost against pass rate."""
        from agl.evals.page import render

        return render(self, title)


def _inert(text: str) -> str:
    text = _FORMULA.sub(r"\1'", text.replace("\0", ""))
    return f"'{text}" if re.match(r"\s+[=+\-@]", text) else text


def _score(model: str, trials: list[Trial]) -> Score:
    if not trials:
        return Score(model)
    passed = sum(trial.passed for trial in trials)
    costs = [trial.cost_usd for trial in trials if trial.cost_usd is not None]
    # An error's time is that of a refusal or a time-out, not of the model's work.
    times = sorted(trial.ms for trial in trials if trial.status != "error")
    return Score(
        model,
        trials=len(trials),
        passed=passed,
        errors=len(trials) - len(times),
        pass_rate=passed / len(trials),
        interval=_wilson(passed / len(trials), _worth(trials)),
        cost_usd=round(statistics.fmean(costs), 12) if len(costs) == len(trials) else None,
        median_ms=round(statistics.median(times)) if times else None,
        p95_ms=times[math.ceil(0.95 * len(times)) - 1] if times else None,
    )


def _worth(trials: list[Trial]) -> float:
    """How many independent trials these are worth. Repeats that agree tell nothing new."""
    tried = Counter(trial.case for trial in trials)
    passed = Counter(trial.case for trial in trials if trial.passed)
    rate = passed.total() / len(trials)
    if rate in (0, 1):
        return len(tried)
    variance = sum((passed[case] - rate * n) ** 2 for case, n in tried.items()) / len(trials) ** 2
    return min(rate * (1 - rate) / variance, len(trials)) if variance else len(trials)


def _wilson(rate: float, n: float) -> tuple[float, float]:
    centre = (rate + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    margin = _Z * math.sqrt(rate * (1 - rate) / n + _Z**2 / (4 * n**2)) / (1 + _Z**2 / n)
    return round(max(0.0, centre - margin), 6), round(min(1.0, centre + margin), 6)
