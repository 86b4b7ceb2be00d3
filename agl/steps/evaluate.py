"""The two gates before an answer is final: the evaluator's verdict, then the stop hooks."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from agl._base.threads import call_off_loop
from agl.errors import BudgetExceeded, ConfigError, JournalError
from agl.journal.replay import Diverged
from agl.llms.reply import Reply
from agl.run import Run, Verdict
from agl.runner import error_text

if TYPE_CHECKING:
    from agl.steps.output import Output

Evaluator = Callable[[str, Run], Any]  # plain or async; gives a verdict, a bool, or feedback
MAX_STOP_CONTINUATIONS = 3

_UNFIT = {
    "length": "The reply was cut off at the token limit. Give a shorter, complete answer.",
    "refusal": "The reply was a refusal, or was stopped by a content filter.",
}


def as_verdict(outcome: Any) -> Verdict:
    """A verdict from what an evaluator returned. Text is feedback, and never a pass."""
    if isinstance(outcome, str):
        outcome = {"passed": False, "feedback": outcome}
    elif isinstance(outcome, tuple) and len(outcome) == 2 and isinstance(outcome[0], bool):
        outcome = {"passed": outcome[0], "feedback": outcome[1]}  # `(False, "why")` is true
    elif hasattr(outcome, "passed"):  # and so is any record
        outcome = {key: getattr(outcome, key, None) for key in ("passed", "feedback", "score")}
    given = dict(outcome) if isinstance(outcome, Mapping) else {"passed": outcome}
    passed = not isinstance(given.get("passed"), str) and bool(given.get("passed"))
    feedback = str(given.get("feedback") or ("" if passed else "The answer failed its check."))
    score = given.get("score")
    score = float(passed) if score is None else score
    return given | {"passed": passed, "feedback": feedback, "score": score}


def usable(evaluator: Evaluator | None) -> Evaluator | None:
    """`evaluator`, unless it would fail once an answer had been paid for."""
    try:
        with contextlib.suppress(ValueError):  # a built-in with no signature
            if evaluator is not None and not hasattr(evaluator, "acall"):
                inspect.signature(evaluator, follow_wrapped=False).bind("answer", "run")
    except TypeError:
        raise ConfigError(
            "An evaluator is a function of (answer, run). For a function of the answer alone use "
            "check(fn), for a rubric judge(text), and for several all_of(a, b)."
        ) from None
    return evaluator


async def verdict_of(evaluator: Evaluator, answer: str, run: Run) -> Verdict:
    return as_verdict(await call_off_loop(getattr(evaluator, "acall", evaluator), answer, run))


async def evaluate(
    run: Run, reply: Reply, evaluator: Evaluator | None, output: "Output | None"
) -> Verdict:
    """Judge an answer. One that is cut off, refused, empty or not of the output type fails."""
    problem = _UNFIT.get(reply.finish) or ("" if reply.text.strip() else "The reply was empty.")
    if output:
        run._parsed, problem = (None, problem) if problem else output.parse(reply.text)
    tape, key = run._tape, f"verdict:{run.step}"
    if tape and key in tape and not run._replaying:
        recorded: Verdict = tape.get(key)
        run._verdict = recorded
        return recorded
    if problem or evaluator is None:
        verdict = as_verdict(problem or True)
    else:
        verdict = await verdict_of(evaluator, reply.text, run)
    run._verdict = verdict
    if tape:
        await tape.put(key, verdict)
    run.emit("evaluate", step=run.step, **{k: verdict[k] for k in ("passed", "feedback", "score")})
    if not verdict["passed"]:
        run._withdraw_text()
    await run._hooks.fire("on_evaluate", run, verdict)
    return verdict


async def review(run: Run) -> str | None:
    """A stop hook's reason to go on, if one has a reason and the run may still be sent back."""
    tape, key = run._tape, f"review:{run.step}"
    sent_back = run._scratch.get(review, 0)
    if tape and key in tape and not run._replaying:
        reason: str | None = tape.get(key)["reason"]
    elif not run._hooks.named["review_answer"]:
        return None
    else:
        reason = await _objection(run)
        if reason and sent_back >= MAX_STOP_CONTINUATIONS:
            run.emit("stop_unresolved", step=run.step, reason=reason)
            reason = None
        if tape:
            await tape.put(key, {"reason": reason})
        if reason:
            run.emit("stop_blocked", step=run.step, reason=reason)
            run._withdraw_text()
    run._scratch[review] = sent_back + 1
    return reason


async def _objection(run: Run) -> str | None:
    for hook in run._hooks.named["review_answer"]:
        try:
            if reason := stop_reason(await hook(run, run._answer)):
                return reason
        except (BudgetExceeded, JournalError, Diverged):
            raise
        except Exception as error:
            run.emit("stop_hook_error", step=run.step, error=error_text(error))
    return None


def stop_reason(outcome: Any) -> str | None:
    """A stop hook objects with text, or with `{"decision": "block", "reason": ...}`."""
    if isinstance(outcome, Mapping) and outcome.get("decision") == "block":
        return str(outcome.get("reason") or "").strip() or "a stop hook objected."
    return (outcome.strip() or None) if isinstance(outcome, str) else None
