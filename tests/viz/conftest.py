import pytest
from playwright.sync_api import expect

from agl.viz import render
from tests.browser import browser, page

__all__ = ["browser", "page"]


@pytest.fixture
def show(page, tmp_path):
    """Open the viewer's page for some events, from a file as a user does."""

    def show(events, address="", **options):
        file = tmp_path / "page.html"
        file.write_text(render(events, **options), encoding="utf-8")
        page.goto("about:blank")
        page.goto(file.as_uri() + address)
        expect(page.locator("#main:visible, #nothing:visible")).to_have_count(1)
        return page

    return show
