"""Markdown as a tree of `[tag, attributes, *children]`, from which the page builds elements.

No HTML is made, so none can slip through. A picture becomes a link: loading it unasked would tell
its server whatever a model had put in the address.
"""

from collections.abc import Iterable
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token

MAX_CHARS = 200_000  # in one request; the rest is shown as plain text
MAX_DEPTH = 40

Tree = list[Any]

_SCHEMES = ("http://", "https://", "mailto:")
_parser = MarkdownIt("js-default", {"maxNesting": MAX_DEPTH, "breaks": True})


def trees(texts: Iterable[str]) -> list[Tree]:
    """For each text, its blocks."""
    room, results = MAX_CHARS, []
    for text in texts:
        blocks = None
        if len(text) <= room:
            room -= len(text)
            blocks = _blocks(text)
        results.append([["p", {"class": "plain"}, text]] if blocks is None else blocks)
    return results


def _blocks(text: str) -> Tree | None:
    """`None` if it is nested so deeply that the parser would drop some of it."""
    root: Tree = []
    open_nodes = [root]
    for block in _parser.parse(text):
        for token in block.children or () if block.type == "inline" else [block]:
            if token.hidden:  # the paragraphs of a tight list
                continue
            if token.nesting < 0:
                open_nodes.pop()
                continue
            open_nodes[-1].append(node := _node(token))
            if token.nesting > 0:
                open_nodes.append(node)
            if len(open_nodes) >= MAX_DEPTH - 2:
                return None
    return [_as_meant(block) for block in root]


def _as_meant(block: Tree) -> Tree:
    """An answer such as "699678." is a number, though Markdown reads it as an empty list."""
    match block:
        case ["ol", {"start": start}, ["li", _]]:
            return ["p", {}, f"{1 if start is None else start}."]
        case ["ol", {"start": int(start)}, *items] if start > 99:  # too wide for the margin
            return ["ol", {"start": start, "class": "inside"}, *items]
    return block


def _node(token: Token) -> Any:
    match token.type:
        case "link_open":
            return _link(str(token.attrs["href"]))
        case "image":
            return [*_link(str(token.attrs["src"])), token.content or "image"]
        case "code_inline":
            return ["code", {}, token.content]
        case "fence" | "code_block":
            return ["pre", {}, ["code", {}, token.content.removesuffix("\n")]]
        case "softbreak" | "hardbreak" | "hr":
            return [token.tag, {}]
        case "ordered_list_open":
            return ["ol", {"start": token.attrs.get("start")}]
        case "th_open" | "td_open":
            return [
                token.tag,
                {"class": str(token.attrs.get("style", "")).partition(":")[2] or None},
            ]
    return [token.tag, {}] if token.nesting else token.content


def _link(address: str) -> Tree:
    if not address.lower().startswith(_SCHEMES):
        return ["span", {}]
    return ["a", {"href": address, "title": address, "target": "_blank", "rel": "noreferrer"}]
