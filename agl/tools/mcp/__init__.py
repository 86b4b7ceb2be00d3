"""Tools from Model Context Protocol servers."""

from agl.tools.mcp.client import MCP

__all__ = ["MCP"]
