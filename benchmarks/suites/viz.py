"""A large trace: the time to make its page, to open that in Chromium, and to use it there.

The whole trace is one run, the viewer's worst case, since it works on one run at a time.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.lab import Lab
from benchmarks.report import at_most, duration, size, table

TRIALS = 3
PAGE_TARGET_S = 5
RESPONSE_TARGET_S = 0.1
MAKE_PAGE = "import pathlib, sys, agl.cli.viz as viz; viz.command(pathlib.Path(sys.argv[1]))"
SCRUB = """async () => {
    const [scrub, seconds] = [document.getElementById("scrub"), []];
    for (let jump = 0; jump < 21; jump++) {
        const started = performance.now();
        scrub.value = (jump * 7919) % scrub.max;
        scrub.dispatchEvent(new Event("input"));
        await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
        seconds.push((performance.now() - started) / 1000);
    }
    return seconds;
}"""


def run(lab: Lab) -> str:
    count = 2000 if lab.quick else 100_000
    header = [f"{count:,} events", "Median", "Target", "Verdict"]
    if "agl" not in lab.chosen:
        return table(header, [])
    with tempfile.TemporaryDirectory(prefix="agl-bench-") as folder:
        trace = Path(folder) / "run.jsonl"
        trace.write_text("".join(json.dumps(event) + "\n" for event in events(count)))
        make = statistics.median(make_page(trace) for _ in range(TRIALS))
        opening, jump, search = use_page(trace.with_suffix(".html"), lab)
        stored = trace.stat().st_size
    lab.used["agl"] = f"agl {version('agl')}"
    rows = [
        (f"Make the page from a {size(stored)} trace", make, PAGE_TARGET_S),
        ("Open it", opening, None),
        ("Jump to an event, until it is painted", jump, RESPONSE_TARGET_S),
        ("First search of every event", search, None),
    ]
    return table(
        header,
        [
            [name, duration(found), duration(target), at_most(found, target) if target else ""]
            for name, found, target in rows
        ],
    )


def events(count):
    """A loop whose every step is a model call and a tool call with a 1,000-character result."""
    yield {"v": 1, "kind": "run_start", "ts": 1.8e9, "run": "big", "name": "reader", "task": "Read"}
    for index in range(count - 1):
        step, phase = divmod(index, 3)
        call = {"name": "read_file", "arguments": {"path": f"notes/{step}.md"}}
        usage = {"prompt_tokens": 4000, "completion_tokens": 40, "cost_usd": 0.001}
        result = f"<p>Note number{step}</p> ".ljust(1000, ".")
        fields = (
            {"kind": "llm", "model": "m", "ms": 900, "tool_calls": [call], **usage},
            {"kind": "tool_start", "id": f"c{step}", **call},
            {"kind": "tool", "id": f"c{step}", "ok": True, "ms": 30, "result": result, **call},
        )[phase]
        yield {"v": 1, "ts": 1.8e9 + step + 1 + phase / 30, "run": "big", "step": step, **fields}


def make_page(trace):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-c", MAKE_PAGE, trace], check=True, capture_output=True)
    return time.perf_counter() - started


def use_page(file, lab):
    """Median seconds to open, jump and search; unmeasured if there is no Chromium."""
    if not (chromium := shutil.which(os.environ.get("AGL_CHROMIUM", "chromium"))):
        return None, None, None
    trials = []
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND"
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline])
        lab.used["chromium"] = f"Chromium {browser.version.partition('.')[0]}"
        for _ in range(TRIALS):
            page = browser.new_page(viewport={"width": 1440, "height": 900})
            started = time.perf_counter()
            page.goto(file.as_uri())
            page.wait_for_selector(".event")
            opening = time.perf_counter() - started
            jump = statistics.median(page.evaluate(SCRUB))
            started = time.perf_counter()
            page.fill("#search", "number123<")
            page.wait_for_selector("#matches:has-text('1 of')")
            trials.append((opening, jump, time.perf_counter() - started))
            page.close()
    return [statistics.median(figures) for figures in zip(*trials, strict=True)]
