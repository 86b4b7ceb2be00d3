"""The trace viewer: events in, one self-contained page out."""

from agl.viz.page import content_security_policy, render
from agl.viz.reader import TraceFile, read_trace

__all__ = ["TraceFile", "content_security_policy", "read_trace", "render"]
