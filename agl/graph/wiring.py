"""A graph's shape, checked before anything runs, and the rule for which nodes may run next.

A join is a node with edges from more than one place. It runs once, when no live branch can
still reach it. Where joins wait only for each other, the first declared runs.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from agl._base.text import nearest
from agl.errors import GraphError

START = "__start__"
END = "__end__"

Edge = tuple[str, str, str | None]  # from, to, and a route's label


@dataclass(frozen=True, slots=True)
class Route:
    choose: Callable[[dict[str, Any]], Any]
    targets: dict[Hashable, str]

    def has(self, label: Any) -> bool:
        try:
            return label in self.targets
        except TypeError:  # unhashable
            return False


class Wiring:
    def __init__(self, graph: str, nodes: Iterable[str], edges: list[Edge]) -> None:
        self._order = {node: position for position, node in enumerate(nodes)}
        self._sources: dict[str, set[str]] = {node: set() for node in self._order}
        following: dict[str, set[str]] = {node: set() for node in (START, *self._order)}
        for source, target, _ in edges:
            if source == END or target == START:
                raise GraphError(
                    f"Graph {graph!r} has an edge {source!r} -> {target!r}, but nothing follows "
                    "END or leads to START. For a cycle, name the first node."
                )
            for name in (source, target):
                if name != END and name not in following:
                    raise GraphError(
                        f"Graph {graph!r} has an edge {source!r} -> {target!r}, but no node "
                        f"{name!r}.{nearest(name, self._order)} Add it with node()."
                    )
            if target != END:
                following[source].add(target)
                self._sources[target].add(source)
        if not any(source == START for source, _, _ in edges):
            raise GraphError(f"Graph {graph!r} has no start. Add edge(START, <first node>).")
        if unreachable := self.in_order(self._order.keys() - set(_walk(START, following))):
            raise GraphError(
                f"Graph {graph!r} can never reach {', '.join(map(repr, unreachable))}. "
                "Add an edge or a route that leads there."
            )
        self._upstream: dict[str, set[str]] = {}

    def in_order(self, nodes: Iterable[str]) -> list[str]:
        return sorted(nodes, key=self._order.__getitem__)

    def ready(self, waiting: set[str]) -> list[str]:
        """Those of the `waiting` nodes that make the next wave, in the order of declaration."""
        if len(waiting) == 1:
            return list(waiting)
        blockers = {node: self._blockers(node, waiting) for node in waiting}
        return self.in_order(
            node
            for node, others in blockers.items()
            if all(node in blockers[o] and self._order[node] < self._order[o] for o in others)
        )

    def _blockers(self, node: str, waiting: set[str]) -> set[str]:
        if len(self._sources[node]) < 2:
            return set()
        if node not in self._upstream:
            self._upstream[node] = set(_walk(node, self._sources)) - {node}
        return waiting & self._upstream[node]


def _walk(start: str, neighbours: dict[str, set[str]]) -> Iterator[str]:
    seen, stack = {start}, [start]
    while stack:
        yield (node := stack.pop())
        fresh = neighbours.get(node, set()) - seen
        seen |= fresh
        stack += fresh


def mermaid(nodes: Iterable[str], edges: list[Edge]) -> str:
    """A Mermaid flowchart. Names appear only as escaped labels, so any name is safe."""
    ids = {START: "START", END: "END"} | {node: f"n{index}" for index, node in enumerate(nodes)}
    lines = ["flowchart TD", "    START([start])"]
    lines += [f"    {ids[node]}[{_label(node)}]" for node in ids if node not in (START, END)]
    lines += ["    END([end])"] if any(target == END for _, target, _ in edges) else []
    for source, target, label in edges:
        arrow = "-->" if label is None else f"-.->|{_label(label)}|"
        lines.append(f"    {ids[source]} {arrow} {ids[target]}")
    return "\n".join(lines)


def _label(text: str) -> str:
    safe = "".join(c if c.isalnum() or c in " _-." else f"#{ord(c)};" for c in text)
    return f'"{safe or " "}"'
