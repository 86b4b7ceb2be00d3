import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_example(name, server, *arguments, stdin="", **settings):
    """Run `examples/<name>` in a process of its own, with `LLM()` pointed at a scripted server."""
    settings = {"AGL_BASE_URL": server.url, "AGL_API_KEY": "scripted"} | settings
    return subprocess.run(
        [sys.executable, ROOT / "examples" / name, *arguments],
        env=os.environ | settings,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=100,
    )
