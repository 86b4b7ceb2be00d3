"""The standard set of plugins."""

from agl.hooks import Plugins
from agl.plugins.budget import Budget
from agl.plugins.console import Console
from agl.plugins.trace import Trace


def default_plugins(verbose: bool = True) -> Plugins:
    """A trace in `traces/run.jsonl`, a line a step on the console, and a cap of $1 a run."""
    return Plugins(Trace(), Console(verbose=verbose), Budget())
