"""The smallest useful loop: a model, a tool and a check."""

from agl import LLM, Loop, Toolbox, check, default_plugins
from agl.std_tools import calc

loop = Loop(
    LLM(),
    tools=Toolbox(calc),
    evaluate=check(lambda answer: any(map(str.isdigit, answer)) or "give the product in digits"),
    plugins=default_plugins(),
)

result = loop.run("Use the calc tool to compute 1234 * 567.")
print(result.answer, result.passed, result.run.usage())
