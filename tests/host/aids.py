import asyncio
import inspect
import itertools
import time
from pathlib import Path

from agl import tool
from agl.host import VerifyResult

REGISTERS = {}
_numbers = itertools.count()

SCOUT = '[subagents.scout]\ndescription = "Looks things up."\nsystem_prompt = "You scout."\n'


def plugin(register, plugin_id="p", manifest="", parent="home/plugins"):
    """Write a plugin whose `register` is a function of the test, or the given source."""
    folder = Path(parent, plugin_id)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plugin.toml").write_text(f'id = "{plugin_id}"\n{manifest}')
    if callable(register):
        REGISTERS[key := next(_numbers)] = register
        register = f"from tests.host.aids import REGISTERS\nregister = REGISTERS[{key}]\n"
    (folder / "__init__.py").write_text(register)
    return folder


def tools(*functions):
    plugin(lambda registry: registry.register_tool(functions), "tools")


async def until(condition, timeout_s=30):
    """Wait for a plain or async condition, and return its value."""
    deadline = time.monotonic() + timeout_s
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, "It never happened."
        await asyncio.sleep(0.005)


def echo(messages):
    return f"re: {messages[-1]['content']}"


def said(llm):
    """The last message of each request."""
    return [request[-1]["content"] for request in llm.requests]


async def turns(harness, **filters):
    """The stored turns, the oldest first."""
    return (await harness.host.turns.page(limit=1000, **filters)).items[::-1]


class Gate:
    """A reply, or a tool, that waits until the test lets it go."""

    def __init__(self, reply="Done."):
        self.reply, self.entered, self.cancelled = reply, 0, 0
        self._open = asyncio.Event()

    async def __call__(self, messages=None):
        self.entered += 1
        try:
            await self._open.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        return self.reply

    def open(self):
        self._open.set()

    def reached(self, times=1):
        return until(lambda: self.entered >= times)

    def as_tool(self, **options):
        async def wait():
            """Wait."""
            return await self()

        return tool(wait, **options)


class World:
    """The plugin `p`, whose verifier `p:look` reports what the test has set."""

    def __init__(self):
        self.met, self.evidence, self.failure = False, "", None
        self.checks, self.hooks = [], []
        plugin(self.register)

    def register(self, registry):
        self.registry = registry
        registry.register_goal_verifier("look", self.look, "Looks at the world.")
        names = ("on_met", "on_changed", "on_stalled", "on_expired")
        registry.register_watch_hook(**{name: self._hook(name) for name in names})
        registry.register_goal_hook(
            **{name: self._hook(name) for name in ("on_achieved", "on_failed")}
        )

    async def look(self, spec, context):
        self.checks.append((spec, context))
        if self.failure:
            raise self.failure
        return VerifyResult(self.met, "met" if self.met else "not yet", self.evidence)

    def _hook(self, name):
        async def hook(record):
            self.hooks.append(name)
            self.last = record

        return hook
