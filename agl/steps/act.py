"""Action and result: each tool call is admitted, run at most once, and answered.

Whatever goes wrong with a call goes back to the model as text that starts with `error:`. A
result is transformed before anything else sees it, and journaled before it is observed.
"""

import asyncio
import itertools
import time
from typing import Any

from agl._base import jsonio, secrets
from agl._base.messages import Content, content_of, no_result, text_of, tool_result
from agl._base.text import cut, nearest, well_formed
from agl._base.threads import together
from agl.errors import AglError, BudgetExceeded, JournalError, ToolDenied, ToolError, describe
from agl.hooks import Deferred
from agl.run import Paused, Run, Site, ToolCall, current_site, elapsed_ms
from agl.runner import can_pause
from agl.tools.output import ToolOutput, as_output
from agl.tools.toolbox import Toolbox

_UNKNOWN_OUTCOME = (
    "the outcome of this call is unknown: the run was interrupted while it was in progress, and "
    "it was not repeated. Check whether it took effect before you call it again."
)
_CANNOT_WAIT = (
    "the decision was deferred, but this run cannot pause to wait for it. That takes a journal, "
    "and a subagent made with as_tool or as_node."
)


async def act(run: Run, tools: Toolbox, calls: list[ToolCall]) -> None:
    """Run one reply's calls, and append a result for each to `run.messages`, in call order."""
    await run._wait_for_reader()
    actions = [_Action(run, tools, call, index) for index, call in enumerate(calls)]
    pending: list[ToolCall] = []
    try:
        for group in _groups(actions):
            # Past a call that must run alone and is waiting, others are only asked about.
            jobs = [action.take(hold=bool(pending)) for action in group]
            await (jobs[0] if len(jobs) == 1 else together(jobs))
            pending += [call for action in group for call in action.pending]
    finally:
        run.messages += [action.message() for action in actions]
    if pending:
        raise Paused(pending)


def _groups(actions: list["_Action"]) -> list[list["_Action"]]:
    if len(actions) == 1:
        return [actions]
    runs = itertools.groupby(actions, lambda a: a.tool is None or a.tool.parallel or id(a))
    return [list(group) for _, group in runs]


class _Action:
    """One tool call, from the model's asking to its result."""

    def __init__(self, run: Run, tools: Toolbox, call: ToolCall, index: int) -> None:
        self.run, self.tools, self.call = run, tools, call
        self.tool = tools.get(call["name"])
        self.name = self.tool.name if self.tool else call["name"]
        self.arguments = call["arguments"]
        self.site = Site(f"{run.step}.{index}", call["id"], self.tool)
        self.content: Content | None = None
        self.pending: list[ToolCall] = []

    def message(self) -> dict[str, Any]:
        if self.content is None:
            return no_result(self.call["id"])
        return tool_result(self.call["id"], self.content)

    async def take(self, *, hold: bool) -> None:
        record = self._recorded("tool")
        if record and not self.run._replaying:
            self.content = record["content"]
            return
        token = current_site.set(self.site)
        try:
            await self._take(hold, record)
        except Paused as paused:
            self.pending = paused.pending
        finally:
            current_site.reset(token)

    async def _take(self, hold: bool, record: dict[str, Any] | None) -> None:
        began = time.perf_counter()
        try:
            await self._admit(hold)
        except ToolDenied as denial:
            output = self._failure(f"denied: {denial}" if str(denial) else "denied")
        except _Refused as refusal:
            output = self._failure(str(refusal))
        else:
            if self.run._replaying:
                return await self._replay(record)
            if hold:
                return None
            began = time.perf_counter()
            output = await self._execute()
        return await self._deliver(output, began)

    async def _admit(self, hold: bool) -> None:
        """Return if the call may run."""
        if self.tool is None:
            names = [spec["function"]["name"] for spec in self.tools.specs]
            known = f"The tools are: {', '.join(names)}." if names else "There are no tools."
            raise _Refused(f"unknown tool {self.name!r}.{nearest(self.name, names)} {known}")
        if "error" in self.call:
            raise _Refused(self.call["error"])
        if self.run._replaying:
            await self._consult_hooks()
        elif started := self._recorded("start"):
            self.arguments = started.get("arguments", self.arguments)
            if not self.tool.idempotent:
                raise _Refused(_UNKNOWN_OUTCOME)
        elif admitted := self._recorded("call"):
            self.arguments = admitted["arguments"]
            if admitted.get("id"):
                self._follow_decision(admitted)
        elif (deferred := await self._consult_hooks()) or hold:
            await self._put_aside(deferred)

    async def _consult_hooks(self) -> bool:
        """Fire `on_tool_call`. True if a decision was deferred."""
        if not (hooks := self.run._hooks.named["on_tool_call"]):
            return False
        self.arguments, deferred = jsonio.clone(self.arguments), False
        # Approvals go last, so that nothing can change the arguments that they have approved.
        for hook in hooks:
            if not hook.approves:
                await hook(self.run, self.name, self.arguments)
        self.arguments = jsonio.clone(self.arguments)
        for hook in hooks:
            if hook.approves and not self.run._replaying:
                try:
                    await hook(self.run, self.name, jsonio.clone(self.arguments))
                except Deferred:
                    deferred = True
        if deferred and not can_pause(self.run):
            raise ToolDenied(_CANNOT_WAIT)
        return deferred

    async def _put_aside(self, deferred: bool) -> None:
        tape = self.run._tape
        assert tape is not None  # only a journaled run has calls that wait
        call = {"name": self.name, "arguments": self.arguments}
        if deferred:
            call = tape.reel.ask({"id": self.call["id"], **call})
        await tape.put(f"call:{self.site.key}", call)
        if deferred:
            raise Paused([call])

    def _follow_decision(self, call: ToolCall) -> None:
        assert self.run._tape is not None
        if (decision := self.run._tape.reel.decision(call["id"])) is None:
            raise Paused([call])
        outcome = "approved" if decision["approve"] else "denied"
        self.run.emit("approval", **self._fields(), decision=outcome)
        if not decision["approve"]:
            raise ToolDenied(decision["reason"] or "it was not approved")

    async def _execute(self) -> ToolOutput:
        run, key = self.run, f"start:{self.site.key}"
        assert self.tool is not None
        run.emit("tool_start", **self._fields(), arguments=self.arguments)
        if run._tape and key not in run._tape:
            edited = self.arguments != self.call["arguments"]
            await run._tape.put(key, {"arguments": self.arguments} if edited else {"as": "asked"})
        try:
            value = await self.tool._invoke(self.arguments, run.state, journaled=bool(run._tape))
            return as_output(value)
        except (BudgetExceeded, JournalError, Paused):
            raise
        except ToolDenied as denial:
            return self._failure(f"denied: {denial}")
        except (Exception, SystemExit) as error:
            return self._failure(str(error) if isinstance(error, ToolError) else describe(error))
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return self._failure("something that the tool was waiting for was cancelled")

    def _failure(self, message: str) -> ToolOutput:
        self.site.failed = True
        return ToolOutput(f"error: {message}")

    async def _deliver(self, output: ToolOutput, began: float, *, transform: bool = True) -> None:
        run, site, ms = self.run, self.site, elapsed_ms(began)
        site.metadata = output.metadata
        text = raw = secrets.scrub(well_formed(output.text))
        for hook in run._hooks.named["transform_result"] if transform else ():
            replacement = await hook(run, self.name, self.arguments, text)
            if isinstance(replacement, str):
                text = well_formed(replacement)
            elif replacement is not None:
                raise AglError(
                    f"{type(hook.plugin).__name__}.transform_result returned a value of type "
                    f"{type(replacement).__name__}. Return text, or None to keep the result."
                )
        notes = {"failed": site.failed, "transformed": text != raw}
        if transform:
            text = cut(text, self.tools.max_result_chars)
        content = content_of([text, *output.images]) if output.images else text
        if run._tape and run._transcript and not run._replaying:
            await run._transcript.save_state(run.step, run.state)
            record = {"content": content} | {name: True for name, so in notes.items() if so}
            await run._tape.put(f"tool:{site.key}", record)
        self.content = content
        fields = {"arguments": self.arguments, "result": text, "ok": not site.failed, "ms": ms}
        run.emit("tool", **self._fields(), **fields)
        await run._hooks.fire("on_tool_result", run, self.name, self.arguments, text)

    async def _replay(self, record: dict[str, Any] | None) -> None:
        run = self.run
        if record is None or run._transcript is None:
            raise JournalError(f"The record of {run.id!r} has no result for {self.name}.")
        run._transcript.restore_state(run.state, run.step)
        content, self.site.failed = record["content"], record.get("failed", False)
        # The raw result was never stored, so today's transforms can only meet an unchanged one.
        fresh = not record.get("transformed") and len(content) <= self.tools.max_result_chars
        await self._deliver(ToolOutput(text_of(content)), time.perf_counter(), transform=fresh)
        if isinstance(content, list) and self.content == text_of(content):
            self.content = content

    def _recorded(self, kind: str) -> Any:
        return self.run._tape.get(f"{kind}:{self.site.key}") if self.run._tape else None

    def _fields(self) -> dict[str, Any]:
        return {"step": self.run.step, "id": self.call["id"], "name": self.name}


class _Refused(Exception):
    """A call that cannot run, with what to tell the model."""
