"""Skills say how to write a chapter, and a check sends back any draft that breaks the rules.

python examples/chapter_writer.py "binary search"
"""

import sys
from pathlib import Path

from agl import LLM, Loop, Skills, check, default_plugins

HEADINGS = ("## Exercise", "## Summary", "## Questions")


def is_a_chapter(draft: str) -> bool | str:
    lines = [line.strip() for line in draft.splitlines()]
    problems = [f"Add the section `{heading}`." for heading in HEADINGS if heading not in lines]
    if not 300 <= (words := len(draft.split())) <= 700:
        problems.append(f"It has {words} words; write 300 to 700.")
    return " ".join(problems) or True


writer = Loop(
    LLM(),
    evaluate=check(is_a_chapter),
    plugins=default_plugins() + Skills(only=["course-chapter", "plain-writing"]),
    name="writer",
)

topic = " ".join(sys.argv[1:]) or "binary search"
result = writer.run(f"Write a chapter of 300 to 700 words on {topic}.")
if not result.passed:
    sys.exit(f"No chapter was saved: the run ended as {result.status}.")
Path("chapter.md").write_text(result.answer, encoding="utf-8")
print(f"Saved chapter.md, from draft {result.run.fails + 1}.")
