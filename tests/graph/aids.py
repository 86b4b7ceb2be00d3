from itertools import pairwise

from agl import END, START, Graph


def nothing(state):
    return None


def chain(*, graph=None, **nodes):
    """A graph that runs `nodes` one after another."""
    graph = graph or Graph("chain")
    for name, fn in nodes.items():
        graph.node(name, fn)
    for source, target in pairwise([START, *nodes, END]):
        graph.edge(source, target)
    return graph


def fan(*, graph=None, **nodes):
    """A graph that runs `nodes` as one wave."""
    graph = graph or Graph("fan")
    for name, fn in nodes.items():
        graph.node(name, fn).edge(START, name)
    return graph


def wired(edges):
    """A graph of idle nodes from text such as `^a ab`, where `^` is the start."""
    graph = Graph("wired")
    for name in sorted(set(edges) - set("^ ")):
        graph.node(name, nothing)
    for source, target in edges.split():
        graph.edge(START if source == "^" else source, target)
    return graph


class Events:
    """A plugin that keeps the trace's events."""

    def __init__(self):
        self.all = []

    def on_trace(self, event):
        self.all.append(event)

    def of(self, kind):
        return [event for event in self.all if event.kind == kind]

    def waves(self):
        waves = {}
        for event in self.of("node_start"):
            waves.setdefault(event.wave, []).append(event.node)
        return list(waves.values())
