"""Data that a person typed or pasted, made readable by a strict parser.

What is taken out leaves blanks behind, so that a parser's line numbers still hold.
"""

import re

# One that is never closed matches too, so it is read once.
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?'
_PASSES = (r"(?://|#)[^\n]*|/\*.*?(?:\*/|\Z)|\xa0", r",(?=\s*+[}\]])")


def unfenced(text: str) -> str:
    """`text` without a Markdown code fence around the whole of it."""
    opening = re.match(r"(\s*+)```\w*[ \t]*(?=\n)", text)
    if opening and (body := text[opening.end() :].rstrip()).endswith("\n```"):
        return opening[1] + body.removesuffix("```")
    return text


def strict_json(text: str) -> str:
    """`text` without the comments, trailing commas and no-break spaces that editors let in."""
    for extra in _PASSES:
        text = re.sub(f"({_STRING})|{extra}", _blank, text, flags=re.DOTALL)
    return text


def _blank(found: re.Match[str]) -> str:
    return found[1] or re.sub(r".", " ", found[0])
