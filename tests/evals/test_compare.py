import asyncio
import csv
import io
import itertools

import pytest

from agl import START, Agent, Budget, ConfigError, Graph, LLMError, Loop, check
from agl.evals import Case, acompare, compare
from agl.testing import ScriptedLLM, ScriptedServer, tool_call

SUMS = [Case(f"{n}+{n}", 2 * n) for n in range(1, 11)]


def adder(name="adder", right_up_to=10, cost_usd=0.01):
    def answer(messages):
        n = int(messages[-1]["content"].partition("+")[0])
        return str(2 * n if n <= right_up_to else -1)

    return ScriptedLLM(answer, model=name, cost_usd=cost_usd)


def test_models_are_scored_and_never_see_what_is_expected():
    weak = adder("weak", 8, 0.001)
    report = compare(None, SUMS, models=[adder("strong"), weak])

    score = report.scores["weak"]
    assert (score.passed, score.trials, score.cost_usd) == (8, 10, 0.001)
    assert score.interval == pytest.approx((0.4902, 0.9433), abs=1e-4)  # Wilson's, for 8 of 10
    assert report.scores["strong"].pass_rate == 1 and report.cost_usd == pytest.approx(0.11)
    assert [t.feedback for t in report.trials if not t.passed] == ["Expected 18.", "Expected 20."]
    assert len(weak.requests) == 10 and "18" not in str(weak.requests)


def test_repeats_narrow_the_interval_only_as_far_as_they_differ():
    def interval(llm, repeats):
        (score,) = compare(None, SUMS, models=[llm], repeats=repeats, concurrency=1).scores.values()
        assert score.pass_rate == 0.5
        return score.interval

    turn = itertools.count()
    fickle = ScriptedLLM(lambda m: str(2 * int(m[-1]["content"].split("+")[0]) * (next(turn) < 20)))
    steady = interval(adder(right_up_to=5), 4)
    assert steady == interval(adder(right_up_to=5), 1)
    assert interval(fickle, 4)[0] > steady[0] + 0.1


async def test_trials_overlap_up_to_the_limit():
    running, most, full = 0, 0, asyncio.Event()

    async def answer(_):
        nonlocal running, most
        most = max(most, running := running + 1)
        if running == 3:
            full.set()
        await full.wait()
        running -= 1
        return "2"

    await acompare(None, SUMS, models=[ScriptedLLM(answer)], concurrency=3)
    assert most == 3


def test_a_budget_stops_evenly_and_a_larger_one_buys_only_the_rest():
    a, b = adder("a"), adder("b")
    first = compare(None, SUMS, models=[a, b], max_usd=0.08, concurrency=1, journal="runs.db")
    assert "--max-usd" in first.stopped and first.cost_usd == pytest.approx(0.08)
    assert [(s.trials, s.pass_rate) for s in first.scores.values()] == [(4, 1), (4, 1)]

    same = compare(None, SUMS, models=[a, b], max_usd=0.08, journal="runs.db")
    assert len(same.trials) == 8 == len(a.requests + b.requests)

    rest = compare(None, SUMS, models=[a, b], max_usd=1, journal="runs.db")
    assert (rest.stopped, len(rest.trials), len(a.requests + b.requests)) == (None, 20, 20)
    assert rest.cost_usd == pytest.approx(0.2) and sum(t.resumed for t in rest.trials) == 8


def test_the_journal_is_reused_only_for_the_same_question():
    llm = adder()

    def bought(cases, system="", **options):
        before = len(llm.requests)
        report = compare(Loop(llm, system=system), cases, journal="runs.db", **options)
        return len(llm.requests) - before, report.trials[0].passed

    assert bought([Case("1+1", 3)]) == (1, False)
    assert bought([Case("1+1", 2)]) == (0, True)
    assert bought([Case("1+1", 2)], repeats=3) == (2, True)
    assert bought([Case("2+2", 4)]) == (1, True)
    assert bought([Case("1+1", 2)], system="Be brief.") == (1, True)
    assert bought([Case("1+1", 2)], version="2") == (1, True)


def test_an_error_counts_against_a_model_and_is_tried_again_on_resume():
    llm = ScriptedLLM(LLMError("down"), "2")
    (score,) = compare(Loop(llm), SUMS[:1], journal="runs.db").scores.values()
    assert (score.errors, score.pass_rate, score.median_ms) == (1, 0, None)
    assert compare(Loop(llm), SUMS[:1], journal="runs.db").trials[0].passed


def test_an_agents_own_limits_and_checks_are_part_of_the_result():
    def note() -> None: ...

    spinner = ScriptedLLM(lambda _: tool_call("note"), cost_usd=0.01)
    report = compare(Loop(spinner, [note], plugins=Budget(0.02)), SUMS[:2])
    assert ([t.status for t in report.trials], report.stopped) == (["budget"] * 2, None)

    picky = Loop(adder(), evaluate=check(lambda a: a == "2" or "not two"), max_fails=0)
    report = compare(picky, [{"task": "1+1"}, {"task": "2+2"}])
    assert [t.feedback for t in report.trials] == ["", "not two"]


def test_a_judge_is_paid_from_the_budget_once_and_is_not_the_models_cost():
    def rule(messages):
        return f'{{"passed": {str("1+1" in messages[-1]["content"]).lower()}, "feedback": "dull"}}'

    critic = ScriptedLLM(rule, cost_usd=0.1)
    for _ in range(2):
        report = compare(Loop(adder()), SUMS[:2], rubric="Witty?", judge=critic, journal="runs.db")
        assert [t.feedback for t in report.trials] == ["", "dull"] and len(critic.requests) == 2
        assert (report.cost_usd, report.scores["adder"].cost_usd) == (0.22, 0.01)
    assert compare(Loop(adder()), SUMS, rubric="Witty?", judge=critic, max_usd=0.3).stopped


def test_a_graph_gets_the_columns_as_state_and_a_function_can_grade_it():
    def build(llm):
        graph = Graph("sums")
        return graph.node("add", Loop(llm).as_node("{n}+{n}", out="sum")).edge(START, "add")

    cases = [{"n": 2, "expected": 4}, {"n": 9, "expected": 18}]
    models = {"good": adder(), "bad": adder(right_up_to=5)}
    report = compare(build, cases, models=models, out="sum", journal="runs.db")
    assert [s.passed for s in report.scores.values()] == [2, 1]

    near = compare(
        build(adder()), cases, out="sum", grade=lambda a, case: int(a) < case.state["n"] + 5
    )
    assert [t.passed for t in near.trials] == [True, False]
    assert "--out" in compare(build(adder()), cases).trials[0].feedback


def test_an_agent_is_measured_as_its_loop():
    llm = adder()
    assert compare(Agent(adder("own"), prompt="Add."), SUMS[:1], models=[llm]).trials[0].passed
    assert llm.requests[0][0]["content"] == "Add."


def test_a_model_by_name_keeps_the_loops_server_and_parameters():
    with ScriptedServer(lambda _: "2") as server:
        loop = Loop(server.llm("own", temperature=0.2))
        report = compare(loop, SUMS[:1], models=["gpt-4o", "gpt-4o"])
    assert list(report.scores) == ["gpt-4o", "gpt-4o #2"]
    assert {(r.json["model"], r.json["temperature"]) for r in server.requests} == {("gpt-4o", 0.2)}


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        (Case("", 1), {}, "case 2: it has no task"),
        (Case("a"), {}, "case 2: nothing says what a right answer is"),
        (Case("a", "(", match="Regex"), {}, "case 2: expected is not a regular expression"),
        (Case("a", "many"), {"match": "number"}, "case 2: 'many' is not a number"),
        (Case("a", 1, match="exakt"), {}, "Did you mean 'exact'"),
        (Case("a", 1), {"repeats": 0}, "repeats must be a whole number"),
        (Case("a", 1), {"max_usd": 1}, "no known price"),
    ],
)
def test_nothing_is_spent_while_anything_is_wrong(case, options, message):
    llm = adder(cost_usd=None)
    with pytest.raises(ConfigError, match=message):
        compare(Loop(llm), [SUMS[0], case], **options)
    assert llm.requests == []


@pytest.mark.parametrize(
    "answer", ["=1+1", "+1", "-1", "@A1", "\t=1", "  =1", "a;=1", "a\n=1", 'a;"=1', "＝1"]
)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_model_text_never_becomes_a_formula(answer, delimiter):
    written = compare(Loop(ScriptedLLM(answer)), [Case("say it", "x", id="=id")]).csv()
    cells = [cell for row in csv.reader(io.StringIO(written), delimiter=delimiter) for cell in row]
    assert not [cell for cell in cells if cell.strip().startswith(("=", "+", "-", "@", "＝"))]
    assert answer[-1] in next(csv.DictReader(io.StringIO(written)))["answer"]


@pytest.mark.parametrize("fields", [{}, {"cost_usd": 5}])
def test_a_nodes_own_event_is_not_taken_for_a_model_call(fields):
    def answer(state):
        state["_emit"]("llm", **fields)
        return {"answer": "2"}

    report = compare(Graph().node("answer", answer).edge(START, "answer"), SUMS[:1])

    assert (report.trials[0].status, report.cost_usd) == ("pass", 0)
