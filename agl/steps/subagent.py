"""A child run's result, as its parent's tool result."""

from agl.errors import BudgetExceeded, ToolError
from agl.run import Result
from agl.runner import error_text, raise_if_stopped


def answer_of(result: Result) -> str:
    """The answer of a child that passed. Otherwise the parent pauses, stops, or is told why."""
    run, error = result.run, result.error
    raise_if_stopped(run)
    if isinstance(error, BudgetExceeded) and getattr(error, "_owner", None) is not run:
        raise error  # the cap is the parent's too
    if result.passed:
        return result.answer
    why = error_text(error) or (result.verdict or {}).get("feedback") or "it ran out of steps."
    last = f" Its last answer: {run._answer}" if run._answer else ""
    raise ToolError(f"{run.name} ended with status {run.status}: {why}{last}") from error
