import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agl import ConfigError
from agl.bundled.workflows.recipe import check_subagents, fill, parse


def recipe(*steps, head=""):
    lines = "".join(f"\n  - {{subagent: clerk, {step}}}" for step in steps)
    return f"name: errand\n{head}\nsteps:{lines}"


ONE = "id: a, prompt: go"
LAUGHS = "\n".join(f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]" for n in range(1, 9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (recipe(f"{ONE}, depends_on: b", "id: b, prompt: x, depends_on: a"), "cycle: a -> b -> a"),
        (recipe(f"{ONE}, depends_on: [a]"), "cycle: a -> a"),
        (recipe(ONE, ONE), "Two steps are named 'a'"),
        (recipe(f"{ONE}, depends_on: [z]"), "unknown step 'z'"),
        (recipe(ONE, "id: b, prompt: '{{steps.a.output}}'"), "Add a to its depends_on"),
        (recipe("id: a, prompt: '{{ inputs.topc }}'", head="inputs: [topic]"), "'inputs.topic'?"),
        (recipe(ONE, head="output: '{{steps.z.output}}'"), "The output uses {{steps.z.output}}"),
        (recipe(f"{ONE}, gates: human"), "Did you mean 'gate'?"),
        (recipe(f"{ONE}, gate: yes"), "The only gate is 'human'"),
        (recipe(f"{ONE}, timeout: soon"), "steps[0].timeout"),
        (recipe(f"{ONE}, timeout: nan"), "steps[0].timeout"),
        (recipe(f"{ONE}, id: b"), "'id' is given twice"),
        (recipe("id: a"), "`prompt`"),
        (recipe("id: a, prompt: ' '"), "empty prompt"),
        (recipe("id: a, prompt: {{inputs.x}}"), "put quotes around"),
        (recipe("id: __end__, prompt: x"), "cannot name the step"),
        (recipe(ONE, head="max_concurrency: 17"), "<= 16"),
        (recipe(ONE, head="version: 2"), "Upgrade agl"),
        (recipe(ONE).replace("errand", "../errand"), "cannot name the recipe"),
        (recipe(ONE).replace("  -", "\t-"), "Line 4 is not valid YAML"),
        (recipe(ONE).replace(": ", ":\xa0", 1), "no-break spaces"),
        ("name: errand\nsteps: []", "length >= 1"),
        ("", "the keys name and steps"),
        ("a: \0", "not valid YAML"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(f"k0: &k0 x\n{LAUGHS}", "too many values", id="aliases"),
        ("&a [*a]", "nested too deeply"),
        pytest.param("#" * 300_000, "at most", id="long"),
    ],
)
def test_a_bad_recipe_is_refused_by_name(text, cause):
    with pytest.raises(ConfigError) as refusal:
        parse(text)

    assert cause in str(refusal.value)


def test_an_unknown_subagent_is_named_with_its_step():
    with pytest.raises(ConfigError, match=r"Step 'a' uses the unknown subagent 'clerk'.*'clark'"):
        check_subagents(parse(recipe(ONE)), {"clark"})


def test_values_stay_as_they_were_typed():
    inputs = (
        "inputs: [{name: land, default: NO}, {name: at, default: 12:30}, {name: x, required: Yes}]"
    )
    parsed = parse(recipe("ID: 010, Prompt: no, Gate: Human, depends-on: ", head=inputs))

    assert parsed.bind({"x": [1, True]}) == {"land": "NO", "at": "12:30", "x": "[1, true]"}
    assert [(s.id, s.prompt, s.gate) for s in parsed.steps] == [("010", "no", "human")]


def test_a_recipe_may_be_pasted_with_its_fence():
    assert parse(f"```yaml\r\n{recipe(ONE)}\n```\n") == parse(recipe(ONE))


def test_steps_can_share_settings_through_an_anchor():
    parsed = parse("steps: [&a {id: a, subagent: s, prompt: p}, {<<: *a, id: b}]", "from-its-file")

    assert (parsed.name, parsed.steps[1].id, parsed.steps[1].prompt) == ("from-its-file", "b", "p")


def test_inputs_are_checked_by_name():
    parsed = parse(recipe(ONE, head="inputs: [topic]"))

    with pytest.raises(ConfigError, match="needs the input 'topic'"):
        parsed.bind({})
    with pytest.raises(ConfigError, match=r"no input 'topik'.*'topic'"):
        parsed.bind({"topik": "x"})


def test_what_fills_a_slot_is_not_filled_again():
    template = '{{inputs.a}} {"json": {"k": 1}} {{steps.s.output}}'

    filled = fill(template, {"a": "{{steps.s.output}}"}, {"s": r"\1"})

    assert filled == r'{{steps.s.output}} {"json": {"k": 1}} \1'


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 120), st.integers(0, 6), st.text("[]{}:,-&*!|>'\"\\\n #?a1", max_size=6))
def test_any_slip_of_the_hand_is_a_recipe_or_a_refusal(at, lost, typed):
    text = recipe(ONE, "id: b, prompt: '{{steps.a.output}}', depends_on: [a]")
    try:
        parsed = parse(text[:at] + typed + text[at + lost :])
    except ConfigError as refusal:
        assert "\n" not in str(refusal)
    else:
        assert len(parsed.in_order()) == len(parsed.steps)
