from pathlib import Path

import pytest
from playwright.sync_api import expect

from agl import LLMError
from agl.evals import Case, compare
from agl.testing import ScriptedLLM
from tests.browser import browser, page  # noqa: F401

MARKUP = "</pre></svg><img src=x><script>document.title='taken'</script>$title"


@pytest.fixture
def show(page):  # noqa: F811
    def open_report(models, cases):
        Path("report.html").write_text(compare(None, cases, models=models).html("tides"))
        page.goto(Path("report.html").resolve().as_uri())
        return page

    return open_report


def saying(text, name, cost_usd):
    return ScriptedLLM(lambda _: text, model=name, cost_usd=cost_usd)


def test_better_is_higher_dearer_is_further_right_and_names_do_not_collide(show):
    models = [saying("b", "cheap", 0.001), saying("a b", "dear", 0.01), saying("a b", "twin", 0.01)]
    tab = show(models, [Case("easy", "b"), Case("hard", "a")])

    cheap, dear, _ = (dot.bounding_box() for dot in tab.locator("#plot circle").all())
    assert cheap["x"] < dear["x"] and cheap["y"] > dear["y"]
    _, first, second = (label.bounding_box() for label in tab.locator("#plot .label").all())
    assert abs(first["y"] - second["y"]) > 12
    expect(tab.locator("#scores tbody tr").first).to_contain_text("50%")
    tab.locator("summary").first.click()
    expect(tab.get_by_text('Expected "a".')).to_be_visible()

    light = tab.evaluate("getComputedStyle(document.documentElement).backgroundColor")
    tab.emulate_media(color_scheme="dark")
    assert tab.evaluate("getComputedStyle(document.documentElement).backgroundColor") != light


def test_text_stays_text(show):
    tab = show([saying(MARKUP, MARKUP, 0.01)], [Case(MARKUP, MARKUP + "x", id=MARKUP)])
    tab.locator("summary").click()
    expect(tab.locator("article pre")).to_have_text(MARKUP)
    assert tab.locator("img, script").count() == 0 and tab.title() == "tides · agl eval"


def test_free_models_are_drawn_by_latency_and_broken_ones_not_at_all(show):
    tab = show([saying("a", "free", 0), ScriptedLLM(LLMError("down"))], [Case("say a", "a")])
    expect(tab.get_by_role("heading", name="Pass rate against median latency")).to_be_visible()
    assert tab.locator("#plot circle").count() == 1
