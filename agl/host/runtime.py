"""The parts of one running host, and the order in which they start and stop."""

import asyncio
import contextlib
import contextvars
import copy
import inspect
import logging
import weakref
from collections.abc import Awaitable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agl._base.threads import call_off_loop
from agl.hooks import Plugins
from agl.host import backends
from agl.host.agents import Agents
from agl.host.background import Background
from agl.host.bus import Bus
from agl.host.config import Config, load_config
from agl.host.current import current_turn, host_in_use, is_incognito, off_the_record, running_hosts
from agl.host.goals import Goals
from agl.host.home import create_home
from agl.host.kit import Kit
from agl.host.limiter import Limiter
from agl.host.loader import RELOADS, Loader
from agl.host.memory import open_knowledge
from agl.host.models import Models
from agl.host.scheduler import Scheduler
from agl.host.space import Space
from agl.host.turn import Turn
from agl.host.turns import Turns
from agl.host.watches import Watches
from agl.host.work import SpaceWork
from agl.llms.call import ChatModel
from agl.store import StoreError

if TYPE_CHECKING:
    from agl.host.host import Host

log = logging.getLogger("agl.host")

CALLBACK_GRACE_S = 2.0


class Runtime:
    def __init__(
        self, host: "Host", llm: ChatModel | None, plugins: Plugins, plugin_dirs: list[Path]
    ) -> None:
        self.host, self.home, self.clock = host, host.home, host.clock
        self.kit = Kit(load_config(self.home))
        self.stopping = False
        self.tasks: set[asyncio.Task[None]] = set()
        self.calls: set[asyncio.Task[Any]] = set()  # the engines', in progress
        self.held_turns = weakref.WeakSet[Turn]()
        self.limiter = Limiter(self.clock)
        self.models = Models(self, llm)
        self.bus = Bus(self)
        self.turns = Turns(self)
        self.goals = Goals(self)
        self.background = Background(self)
        self.agents = Agents(self, plugins)
        self.loader = Loader(self, plugin_dirs)
        self.loop = asyncio.get_running_loop()
        self._stopped: asyncio.Future[Any] | None = None
        self._open_spaces: list[Space] = []

    async def open(self, stack: AsyncExitStack) -> None:
        """Stores first, then plugins, which may schedule work, and only then the work itself."""
        create_home(self.home)
        self.stored = stack.enter_context(backends.stored_space(self.home, self.config, self.clock))
        self.incognito = stack.enter_context(backends.incognito_space(self.clock))
        self.spaces = (self.stored, self.incognito)
        for space in self.spaces:
            stack.callback(space.closed.set)
        self.store, self.engine = self.stored.store, self.stored.engine
        self.scheduler, self.watches = Scheduler(self), Watches(self)
        settings = self.config.knowledge
        gateway = (
            self.models.gateway(self.config.model) if settings.embeddings == "gateway" else None
        )
        self.knowledge = await stack.enter_async_context(
            open_knowledge(
                self.store.db, settings, home=self.home, llm=gateway, clock=self.clock.now
            )
        )
        stack.callback(self._sign_off)
        stack.push_async_callback(self.agents.close)
        stack.push_async_callback(self.loader.close)
        stack.push_async_callback(self._end_tasks)
        stack.push_async_callback(self.stop_work, 0)
        for space in self.spaces:
            await space.engine.open()
            self._open_spaces.append(space)
        running_hosts.append(self.host)  # only now, as any thread may call the SDK at once
        await self.loader.reload(tell_others=False)
        stack.callback(self.engine.listen(RELOADS, self.loader.hear))
        for space in self.spaces:
            await space.engine.start(SpaceWork(self, space))

    async def stop_work(self, grace_s: float) -> None:
        """Stop the engines. A later call waits for the first, up to its own grace."""
        self.stopping = True
        if self._stopped is None:
            self._stopped = asyncio.create_task(self._stop_engines(grace_s))
        elif not (await asyncio.wait([self._stopped], timeout=grace_s))[0]:
            for call in tuple(self.calls):
                call.cancel()
        await asyncio.shield(self._stopped)

    async def _stop_engines(self, grace_s: float) -> None:
        await asyncio.gather(*(space.engine.stop(grace_s) for space in self._open_spaces))

    @property
    def closed(self) -> bool:
        return self.stored.closed.is_set()

    @property
    def config(self) -> Config:
        return self.kit.config

    def kit_in_use(self) -> Kit:
        """The kit that the current turn began with, else the latest."""
        turn = current_turn.get()
        return turn.kit if turn and turn.host is self.host else self.kit

    def check_engine(self) -> None:
        """Before a caller is told that work is accepted. Raises `StoreError` in an outage."""
        if not (self.stopping or self.store.db.in_transaction):
            self.engine.check()

    def space(self, incognito: bool) -> Space:
        return self.incognito if incognito else self.stored

    def fresh_context(self) -> contextvars.Context:
        """A context that belongs to this host, and to no turn or run. Incognito is kept."""
        context = contextvars.Context()
        context.run(host_in_use.set, self.host)
        context.run(off_the_record.set, is_incognito())
        return context

    def spawn(self, work: Awaitable[Any], what: str) -> None:
        """Start `work` on the host's loop, from any thread. Its failure is only logged."""
        context = self.fresh_context()

        async def contained() -> None:
            try:
                await work
            except (Exception, SystemExit):
                log.exception("%s failed.", what)

        def ended(task: asyncio.Task[None]) -> None:
            self.tasks.discard(task)
            _close(work)  # if it was cancelled before it began

        def start() -> None:
            task = self.loop.create_task(contained(), context=context)
            self.tasks.add(task)
            task.add_done_callback(ended)

        if self.closed or self.loop.is_closed():
            _close(work)
        elif asyncio._get_running_loop() is self.loop:
            start()
        else:
            self.loop.call_soon_threadsafe(start)

    def call_hooks(self, name: str, record: object) -> None:
        """Give each plugin's hook its own copy of a watch or a goal. None waits for another."""

        def call() -> None:
            for hook in self.kit.hooks.get(name, ()):
                self.spawn(call_off_loop(hook, copy.deepcopy(record)), f"An {name} hook")

        async def call_when_loaded() -> None:
            await self.loader.loaded()
            call()

        if self.loader.loading:
            self.spawn(call_when_loaded(), f"The {name} hooks")
        else:
            call()

    def _sign_off(self) -> None:
        """Just before the stores close: hide from the SDK, and give held turns their last state."""
        with contextlib.suppress(ValueError):  # it failed to start
            running_hosts.remove(self.host)
        with contextlib.suppress(StoreError):
            for turn in list(self.held_turns):
                _ = turn.record

    async def _end_tasks(self) -> None:
        if self.tasks:
            await asyncio.wait(self.tasks, timeout=CALLBACK_GRACE_S)
        for task in self.tasks:
            task.cancel()
        if self.tasks:
            await asyncio.wait(self.tasks, timeout=CALLBACK_GRACE_S)


def _close(work: Awaitable[Any]) -> None:
    if inspect.iscoroutine(work):
        with contextlib.suppress(RuntimeError):
            work.close()
