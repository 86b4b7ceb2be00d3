"""`agl viz`: turn a trace into a page."""

import sys
import webbrowser
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from agl._base.text import counted, printable
from agl.cli._options import OpenPage
from agl.errors import ConfigError
from agl.viz import read_trace, render


def command(
    trace: Path = Path("traces/run.jsonl"),
    /,
    *,
    open_page: OpenPage = False,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
) -> None:
    """Turn a trace into one page that you can replay, search and send to someone.

    Args:
        trace: The file that the Trace plugin wrote.
        open_page: Open the page in your browser.
        output: Where to write the page. By default it is beside the trace, ending in .html.
    """
    found = read_trace(trace)
    page = output or trace.with_suffix(".html")
    _write(page, render(found.events, title=trace.name, notes=found.notes), trace)
    for note in found.notes:
        print(printable(note), file=sys.stderr)
    print(printable(f"Wrote {page} ({counted(len(found.events), 'event')})."))
    if open_page and not webbrowser.open(address := page.resolve().as_uri()):
        print(f"Found no browser to start. Open {address} in one.", file=sys.stderr)


def _write(page: Path, content: str, trace: Path) -> None:
    try:
        if page.exists() and page.samefile(trace):
            raise ConfigError(f"The page would overwrite the trace {trace}. Name another with -o.")
        page.parent.mkdir(parents=True, exist_ok=True)
        page.write_bytes(content.encode())
    except OSError as error:
        raise ConfigError(
            f"Cannot write {page}: {error.strerror}. Name another file with -o."
        ) from error
