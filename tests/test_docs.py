"""Each page's Python runs, in order, as one script. A block that starts `# file: PATH` is saved."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from agl.testing import ScriptedServer

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(r"^(`{3,})(\w+)\n(.*?)^\1$", re.DOTALL | re.MULTILINE)
RUNNER = """
import ast, asyncio, inspect, sys
flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
code = compile(open(sys.argv.pop(), encoding="utf-8").read(), "the page", "exec", flags)
if inspect.iscoroutine(pending := eval(code, globals())):
    asyncio.run(pending)
"""


def script_of(page):
    """The page's code, with each line at the number that it has in the page."""
    text, script = page.read_text("utf-8"), ""
    for block in BLOCK.finditer(text):
        language, code = block[2], block[3]
        if named := re.match(r"# file: (\S+)\n", code):
            path, content = f"__import__('pathlib').Path({named[1]!r})", code[named.end() :]
            code = f"{path}.parent.mkdir(parents=True, exist_ok=True); "
            code += f"{path}.write_text({content!r}, 'utf-8')\n"
        elif language != "python":
            continue
        script += "\n" * (text.count("\n", 0, block.start(3)) - script.count("\n")) + code
    return script


@pytest.mark.parametrize("page", [*filter(script_of, PAGES)], ids=lambda page: page.stem)
def test_the_examples_run(page, tmp_path_factory):
    script = tmp_path_factory.mktemp("page") / "script"
    script.write_text(script_of(page), "utf-8")

    with ScriptedServer(lambda request: "Done.") as server:
        settings = os.environ | {"AGL_BASE_URL": server.url, "AGL_API_KEY": "scripted"}
        ran = subprocess.run(
            [sys.executable, "-c", RUNNER, script],
            env=settings,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text("utf-8")))
    broken = []
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")

    assert broken == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
