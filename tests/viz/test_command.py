import webbrowser
from pathlib import Path

import pytest
from cyclopts import App

from agl.cli.viz import command
from agl.errors import ConfigError

LINE = '{"v": 1, "kind": "run_start", "run": "a", "task": "Count the boats"}\n'


def viz(*arguments):
    App(default_command=command, result_action="return_value")(arguments)


@pytest.fixture
def trace():
    Path("traces").mkdir()
    Path("traces/run.jsonl").write_text(LINE)
    return Path("traces/run.jsonl")


def test_the_page_is_written_beside_the_default_trace(trace, capsys):
    viz()

    assert "Count the boats" in trace.with_suffix(".html").read_text("utf-8")
    assert capsys.readouterr().out == f"Wrote {trace.with_suffix('.html')} (1 event).\n"


def test_what_was_skipped_is_printed_and_on_the_page(trace, capsys):
    trace.write_text(LINE + '{"kind": "\\u001b[2J"}\n' + LINE[:20])

    viz(str(trace), "-o", "site/run.html")

    errors = capsys.readouterr().err
    assert "Skipped line 3" in errors
    assert "\x1b" not in errors
    assert "Skipped line 3" in Path("site/run.html").read_text("utf-8")


def test_open_gives_the_address_when_there_is_no_browser(trace, monkeypatch, capsys):
    opened = []
    monkeypatch.setattr(webbrowser, "open", opened.append)

    viz(str(trace), "--open", "-o", "my page.html")

    assert opened == [Path("my page.html").resolve().as_uri()]
    assert opened[0] in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.jsonl"], "Cannot read missing.jsonl"),
        (["traces"], "Cannot read traces"),
        (["-o", "traces"], "Cannot write traces"),
        (["-o", "traces/../traces/run.jsonl"], "would overwrite the trace"),
    ],
)
def test_a_bad_path_is_named_and_nothing_is_lost(trace, arguments, message):
    with pytest.raises(ConfigError, match=message):
        viz(*arguments)

    assert trace.read_text() == LINE
