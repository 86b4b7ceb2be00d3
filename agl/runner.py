"""The life of any run, a loop's or a graph's: its place in the tree, its journal, its ending.

Every exit becomes a status. Only cancellation and Ctrl-C propagate, after the closing hooks.
"""

import asyncio
import time
from typing import Any, Protocol

from agl._base import secrets
from agl.errors import BudgetExceeded, ConfigError, JournalError, describe
from agl.events import Channel
from agl.hooks import Plugins
from agl.journal.journal import Journal
from agl.journal.tape import FORMAT_VERSION, Reel, Tape
from agl.run import Paused, Run, Status, current_run, current_site, elapsed_ms


class Life(Protocol):
    """What differs between a loop's run and a graph's."""

    def opening(self) -> dict[str, Any]:
        """What the journal needs to know of a new run."""

    def reopen(self, opening: dict[str, Any], ending: dict[str, Any] | None) -> bool:
        """Take up a recorded run, or refuse it as another task. True if nothing is left to do."""

    async def start(self) -> None: ...

    async def body(self) -> Status: ...

    def ending(self) -> dict[str, Any]:
        """What the journal needs to return a finished run's result."""

    async def end(self) -> None: ...


def new_run(
    name: str,
    task: str,
    model: str,
    *plugins: Plugins,
    state: dict[str, Any] | None = None,
    run_id: str | None = None,
    channel: Channel | None = None,
    derived: bool = False,
) -> Run:
    """A run, as a child of the current one if there is one.

    A `derived` child is a part of its parent: it takes its id from the current tool call or
    node, and shares the parent's journal.
    """
    parent, site = current_run.get(), current_site.get()
    run = Run(name, task, model, state={} if state is None else state, parent=parent)
    hooks = parent._hooks.inherited() if parent else run._hooks
    for group in (*plugins, Plugins(channel)) if channel else plugins:
        hooks += group._hooks()
    run._hooks, run._site, run._channel = hooks, site, channel
    run._replaying = bool(parent and parent._replaying)
    if derived and parent and site:
        site.children += 1
        key = site.key if site.children == 1 else f"{site.key}~{site.children}"
        run_id = f"{parent.id}/{key}"
        run._tape = parent._tape and parent._tape.child(key)
        if state is None:
            run.state = dict(parent.state)
        if site.node is not None:  # a node's text is the graph's text; a subagent's is a result
            run._channel = parent._channel
    elif run_id is not None and not (isinstance(run_id, str) and run_id and run_id.isprintable()):
        raise ConfigError(f"run_id= is one line of text, not {run_id!r}.")
    if run_id is not None:
        run.id, run._named = run_id, True
    run._text_fields = {"run": run.id, "node": site.node if site else None}
    return run


async def supervise(run: Run, life: Life, journal: Journal | None) -> None:
    """Take `run` from its start to its end."""
    tokens = current_run.set(run), current_site.set(None)
    began, claim, opened = time.perf_counter(), None, False
    try:
        if journal and run._tape is None and not run._replaying:
            run._tape = await _claim(journal, run)
            claim = run._tape.reel.claim
        finished = run._tape is not None and await _open(run, run._tape, life)
        opened = True
        if not finished:
            await _live(run, life, began)
    except Exception as error:
        _stop(run, error)
    finally:
        current_run.reset(tokens[0])
        current_site.reset(tokens[1])
        run._scratch.clear()
        if claim and run._tape:
            run._tape.reel.released = True
            try:
                await claim.release(run.status if opened else None)
            except JournalError as error:
                _stop(run, error)


async def _claim(journal: Journal, run: Run) -> Tape:
    while not run._named and journal._backend.records(run.id):  # a generated id never resumes
        run.id = run._text_fields["run"] = Run("", "", "").id
    try:
        claim = await journal._backend.claim(run.id, run.name)
    except JournalError:  # any number of callers may fetch a finished run's result at once
        if "end" in (tape := Tape(Reel(run.id, journal._backend.records(run.id)))):
            return tape
        raise
    try:
        return Tape(Reel(run.id, claim.records, claim))
    except BaseException:
        await claim.release(None)
        raise


async def _open(run: Run, tape: Tape, life: Life) -> bool:
    """Start the record or take it up. True if the run had finished."""
    if (opening := tape.get("start")) is None:
        await tape.note("start", {"v": FORMAT_VERSION, "name": run.name, **life.opening()})
        return False
    ending = None if run._replaying else tape.get("end")
    finished = life.reopen(opening, ending)
    run.resumed = not run._replaying
    run._usage = list(tape.reel.spent.get(tape.prefix, ()))  # the runs above have their share
    if finished and ending:
        run.status, run.step, run.ms = ending["status"], ending["step"], ending["ms"]
    return finished


async def _live(run: Run, life: Life, began: float) -> None:
    try:
        await life.start()
        status = await life.body()
        if run._tape and "end" not in run._tape:
            ending = {"status": status, "step": run.step, "ms": elapsed_ms(began)}
            await run._tape.note("end", ending | life.ending())
        run.status = status
    except BaseException as error:
        _stop(run, error)
        if not isinstance(error, Exception):
            raise
    finally:
        run.ms = elapsed_ms(began)
        try:
            await life.end()
        except Exception as error:
            _stop(run, error)


def status_after(error: BaseException) -> Status:
    if isinstance(error, Paused):
        return "paused"
    return "budget" if isinstance(error, BudgetExceeded) else "error"


def _stop(run: Run, error: BaseException) -> None:
    if isinstance(error, Paused):
        run.status, run._pending = "paused", error.pending
    elif run._error is None:  # the first cause is the one worth reading
        run.status, run._error = status_after(error), error


async def closing_hooks(run: Run, hook: str, *args: Any) -> None:
    """Fire a run's last hook. A failure there changes the status, and nothing more."""
    try:
        await run._hooks.fire_all(hook, *args)
    except Exception as error:
        _stop(run, error)


def lineage_fields(run: Run) -> dict[str, Any]:
    """Where a run began, for its first event."""
    site = run._site
    return {
        "parent": run.parent and run.parent.id,
        "call": site and site.call_id,
        "node": site and site.node,
        "resumed": run.resumed,
    }


def can_pause(run: Run) -> bool:
    """Only a chain of derived runs under a journaled root can be taken up again later."""
    if run._tape is None:
        return False
    return all(above._tape and above._tape.reel is run._tape.reel for above in run._lineage())


def raise_if_stopped(child: Run) -> None:
    """Pass on to the parent what is not the child's to absorb: a pause, or a broken journal."""
    if child.status == "paused":
        raise Paused(child._pending)
    if isinstance(child._error, JournalError):
        raise child._error


def error_text(error: BaseException | None) -> str | None:
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
        return "cancelled" if isinstance(error, asyncio.CancelledError) else "interrupted"
    return None if error is None else secrets.scrub(describe(error))
