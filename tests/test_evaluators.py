import pytest

from agl import ConfigError, Loop, check, judge
from agl.evals import Case, compare
from agl.testing import ScriptedLLM

PASSED = '{"passed": true}'


def test_a_judge_reads_the_context_that_the_agent_was_given():
    referee = ScriptedLLM(PASSED, PASSED, PASSED)
    loop = Loop(ScriptedLLM(lambda _: "At nine."), evaluate=judge("Is it grounded?", referee))
    case = Case("When?", context="We open at nine.", rubric="Is it grounded?")

    loop.run(case.task, context=case.context)
    compare(Loop(loop.llm), [case], judge=referee)
    loop.run(case.task)

    in_a_run, in_a_trial, without = (request[-1]["content"] for request in referee.requests)
    assert "<context>\nWe open at nine.\n</context>" in in_a_run
    assert in_a_trial == in_a_run
    assert "<context>" not in without


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: judge(ScriptedLLM()), "takes a rubric"),
        (lambda: judge(" "), "takes a rubric"),
        (lambda: check("Is it polite?"), "use judge"),
    ],
)
def test_a_wrong_argument_is_refused_before_an_answer_is_paid_for(mistake, message):
    with pytest.raises(ConfigError, match=message):
        mistake()
