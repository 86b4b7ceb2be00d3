"""Loading and unloading host plugins. One that fails counts as disabled, and stops no other."""

import asyncio
import inspect
import logging
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agl._base import secrets
from agl.errors import ConfigError, describe
from agl.host.config import Config, load_config
from agl.host.current import bound, off_the_record
from agl.host.engines import Message
from agl.host.importing import Packages
from agl.host.kit import Kit, Surface
from agl.host.manifests import PluginInfo, discover
from agl.host.reactions import Reaction
from agl.host.registry import Registry, current_registry
from agl.host.scheduler import plugin_prefix
from agl.host.stray import stray_cancel_fails

if TYPE_CHECKING:
    from agl.host.runtime import Runtime

log = logging.getLogger("agl.host")

REGISTER_TIMEOUT_S = 60
STOP_TIMEOUT_S = 10
RELOADS = "reloads"  # a channel


@dataclass(frozen=True, slots=True)
class _Started:
    surface: Surface
    task: asyncio.Task[Any]


class Loader:
    def __init__(self, runtime: "Runtime", plugin_dirs: list[Path]) -> None:
        self._runtime, self._plugin_dirs = runtime, plugin_dirs
        self._name = uuid.uuid4().hex
        self._reloading = asyncio.Lock()
        self.ready: Kit = runtime.kit  # the latest kit that is complete
        self._packages = Packages()
        self._loaded: list[tuple[PluginInfo, Registry]] = []
        self._started: list[_Started] = []
        self.plugins: list[PluginInfo] = []

    async def reload(self, *, tell_others: bool = True) -> None:
        """A mistake in the settings raises `ConfigError`, and leaves the last load in place."""

        async def in_turn() -> None:
            async with self._reloading:
                await self._load(load_config(self._runtime.home))
            if tell_others:
                self._runtime.engine.publish(RELOADS, {"from": self._name})

        # Half a reload is worse than either, and the caller may be a surface that it stops.
        with bound(off_the_record, False):
            context = self._runtime.fresh_context()
        # Surfaces live on the host's loop, whichever loop asks.
        load = context.run(asyncio.run_coroutine_threadsafe, in_turn(), self._runtime.loop)
        await asyncio.shield(asyncio.wrap_future(load))

    @property
    def loading(self) -> bool:
        """Whether the kit may still lack what a plugin is about to register."""
        return self._reloading.locked()

    async def loaded(self) -> None:
        """Wait until no load is under way."""
        async with self._reloading:
            pass

    def adopt(self, reaction: Reaction) -> None:
        """Have a reaction end with the plugin whose code is starting it, if a plugin's is."""
        if registry := current_registry.get():
            registry._own(reaction)
        elif plugin_id := self._packages.caller():
            if registry := next((r for _, r in self._loaded if r.plugin_id == plugin_id), None):
                registry._own(reaction)
            else:  # a turn has outlived the plugin
                reaction.detach()

    async def _load(self, config: Config) -> None:
        """Register the plugins in place of the last load, and sweep up after those that are off."""
        runtime, outfitter = self._runtime, self._runtime.agents.outfitter
        plugins, kit = discover(runtime.home, config, self._plugin_dirs), outfitter.begin(config)
        await self._stop_surfaces()
        earlier = [registry for _, registry in self._loaded]
        self._unload()
        runtime.kit, self.plugins = kit, plugins
        runtime.limiter.resize(config.model.max_inflight)
        for info in plugins:
            if info.status == "enabled":
                await self._register(kit, info)
            elif info.error:
                log.error("The plugin %r is off: %s", info.id, info.error)
        await outfitter.finish(kit)
        self.ready = kit
        try:
            await runtime.store.db.run(self._sweep, earlier)
        finally:  # the plugins are in, even if the store is down
            await self._start_surfaces()
            runtime.bus.notice("plugins")

    def _sweep(self, earlier: list[Registry]) -> None:
        runtime, off = self._runtime, {info.id for info in self.plugins if info.status != "loaded"}
        if not runtime.stored.shared:  # in a rolling deploy, one worker may lack a plugin
            off |= runtime.store.replace_plugin_ids({info.id for info in self.plugins})
        for plugin_id in off:
            runtime.scheduler.cancel_all(plugin_prefix(plugin_id))
        for registry in earlier:
            for job_id in registry._reaction_jobs if registry.plugin_id in off else ():
                runtime.scheduler.cancel(job_id)

    def hear(self, message: Message) -> None:
        """Follow another process's reload."""
        if message["from"] != self._name and not self._runtime.stopping:
            self._runtime.spawn(self.reload(tell_others=False), "A reload")

    async def _start_surfaces(self) -> None:
        for info, registry in self._loaded:
            for surface in registry._surfaces:
                context = self._runtime.fresh_context()
                context.run(current_registry.set, registry)
                task = asyncio.create_task(self._run(info, surface), context=context)
                self._started.append(_Started(surface, task))
        await asyncio.sleep(0)  # so that each has begun

    async def _stop_surfaces(self) -> None:
        while self._started:
            started = self._started.pop()
            if stop := started.surface.stop:
                try:
                    async with asyncio.timeout(STOP_TIMEOUT_S):
                        with stray_cancel_fails():
                            await _call(stop, *_handle_for(stop, started.task))
                except (Exception, SystemExit):
                    log.exception("The surface %r did not stop cleanly.", started.surface.name)
            made = _returned(started.task)
            last = made if isinstance(made, asyncio.Task) else started.task
            last.cancel()
            await asyncio.wait([last], timeout=STOP_TIMEOUT_S)

    async def close(self) -> None:
        async with self._reloading:
            await self._stop_surfaces()
            self._unload()
            self._packages.forget()

    async def _register(self, kit: Kit, info: PluginInfo) -> None:
        registry = Registry(self._runtime, kit, info.id, info.path, info.config)
        try:
            with bound(current_registry, registry), stray_cancel_fails():
                register = getattr(self._packages.load(info.path, info.id), "register", None)
                if not callable(register):
                    raise ConfigError(f"{info.path}/__init__.py defines no register(registry).")
                if inspect.isawaitable(pending := register(registry)):
                    await _within_time(pending)
        except (Exception, SystemExit) as error:
            info.status, info.error = "failed", secrets.scrub(describe(error))
            log.exception("The plugin %r is off: %s", info.id, info.error)
            registry._unload()
            registry._undo.close()
        else:
            info.status, info.surfaces = "loaded", [s.name for s in registry._surfaces]
            self._loaded.append((info, registry))
        registry._registering = False

    def _unload(self) -> None:
        while self._loaded:
            self._loaded.pop()[1]._unload()

    async def _run(self, info: PluginInfo, surface: Surface) -> Any:
        try:
            return await _call(surface.start)
        except (Exception, SystemExit) as error:
            info.error = f"The surface {surface.name} failed: {secrets.scrub(describe(error))}"
            log.exception("%s", info.error)
            return None


async def _within_time(registering: Awaitable[object]) -> None:
    try:
        async with asyncio.timeout(REGISTER_TIMEOUT_S) as limit:
            await registering
    except TimeoutError:
        if not limit.expired():
            raise
        raise ConfigError(
            f"register() took over {REGISTER_TIMEOUT_S} s. Do long work in a surface."
        ) from None


async def _call(fn: Callable[..., Any], *args: Any) -> Any:
    """A plain `start` or `stop` runs on the event loop, as it mostly makes or cancels a task."""
    value = fn(*args)
    return await value if inspect.iscoroutine(value) else value


def _handle_for(stop: Callable[..., Any], task: asyncio.Task[Any]) -> list[Any]:
    """A `stop` that needs an argument gets what `start` returned."""
    try:
        inspect.signature(stop).bind()
    except TypeError:
        return [_returned(task)]
    except ValueError:  # a built-in with no signature
        pass
    return []


def _returned(task: asyncio.Task[Any]) -> Any:
    return task.result() if task.done() and not task.cancelled() else None
