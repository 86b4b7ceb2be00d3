"""Graphs: nodes that share a state, run in parallel waves, and branch, join and cycle."""

from agl.graph.execution import GraphResult
from agl.graph.graph import Graph
from agl.graph.wiring import END, START

__all__ = ["END", "START", "Graph", "GraphResult"]
