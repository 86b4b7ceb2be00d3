"""A plugin in ten lines: which tools a run used, and how much of the context each one filled."""

from collections import Counter
from typing import Any

from agl import LLM, Loop, Run
from agl.std_tools import calc, current_time


class ToolStats:
    def __init__(self) -> None:
        self.calls, self.chars = Counter[str](), Counter[str]()

    def on_tool_result(self, run: Run, name: str, args: dict[str, Any], result: str) -> None:
        self.calls[name] += 1
        self.chars[name] += len(result)

    def on_run_end(self, run: Run, answer: str) -> None:
        for name, calls in self.calls.most_common():
            print(f"{name}: calls={calls} chars={self.chars[name]}")


loop = Loop(LLM(), [calc, current_time], plugins=ToolStats())
print(loop.run("Use the calc tool to find the seconds in 365 days.").answer)
