"""How a loop's run opens and closes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agl._base import jsonio
from agl._base.messages import Content, Message, no_result
from agl.errors import BudgetExceeded, JournalError
from agl.journal.replay import Diverged
from agl.journal.transcript import Transcript, storable_part
from agl.llms.call import ChatModel, Model
from agl.run import Paused, Result, Run, Status
from agl.runner import closing_hooks, error_text, lineage_fields

if TYPE_CHECKING:
    from agl.steps.output import Output


@dataclass(slots=True)
class Brief:
    """What a run is asked."""

    task: Content
    context: str | None
    history: list[Message]

    def __post_init__(self) -> None:
        # A copy, since plugins edit messages in place and the earlier run still owns these.
        self.history = jsonio.clone(list(self.history))
        while self.history and self.history[0].get("role") in ("system", "developer"):
            del self.history[0]


@dataclass(slots=True)
class LoopLife:
    run: Run
    brief: Brief
    llm: ChatModel
    output: "Output | None"
    cycle: Callable[[Run, Brief], Awaitable[Status]]

    def opening(self) -> dict[str, Any]:
        run, brief = self.run, self.brief
        assert run._tape is not None
        run._transcript = Transcript(run._tape, brief.history, run.state)
        opening = {"task": brief.task, "context": brief.context, "history": brief.history}
        # A child's state comes from its parent, whose own records hold it.
        return opening if run._tape.prefix else opening | {"state": storable_part(run.state)}

    def reopen(self, opening: dict[str, Any], ending: dict[str, Any] | None) -> bool:
        run, brief, tape = self.run, self.brief, self.run._tape
        assert tape is not None
        asked = jsonio.mended([brief.task, brief.context])
        if "task" not in opening:
            raise JournalError(
                f"Run {run.id!r} belongs to the graph {opening['name']!r}. Choose another run_id; "
                "to replay one of its loops, take the id that `agl runs show` lists."
            )
        if not tape.prefix and asked != [opening["task"], opening["context"]]:
            raise JournalError(
                f"Run {run.id!r} was started with another task or context. Repeat both to resume "
                "it, or choose another run_id."
            )
        brief.task, brief.context, brief.history = (
            opening[k] for k in ("task", "context", "history")
        )
        run.state.update(opening.get("state", ()))
        transcript = run._transcript = Transcript(tape, brief.history, run.state)
        if not run._replaying:
            transcript.restore_state(run.state)
        if ending is None:
            return False
        for step in range(1, ending["step"] + 1):
            transcript.apply(step, tape.get(f"llm:{step}")["edits"])
        transcript.apply(ending["step"] + 1, ending["edits"])
        run.messages, run.fails = transcript.messages, ending["fails"]
        run._answer, run._verdict = ending["answer"], ending["verdict"]
        return True

    async def start(self) -> None:
        run = self.run
        run._context = self.brief.context
        try:
            if isinstance(self.llm, Model) and not run._replaying:
                await self.llm._ready()
                run.model = self.llm.model
        finally:
            run.emit(
                "run_start", name=run.name, task=run.task, model=run.model, **lineage_fields(run)
            )
            await run._hooks.fire("on_run_start", run)

    async def body(self) -> Status:
        run = self.run
        try:
            status = await self.cycle(run, self.brief)
        except (Paused, BudgetExceeded):
            await self._save_state()  # the hooks that changed it will not fire again
            raise
        if run._replaying and run._tape and run._transcript:
            ending = run._tape.get("end") or {"status": status}
            if f"llm:{run.step + 1}" in run._tape:
                raise Diverged(run.step + 1, ["(the run went on)"], [f"(it ends as {status})"])
            if ending["status"] != status:
                raise Diverged(
                    run.step, [f"(it ends as {ending['status']})"], [f"(it ends as {status})"]
                )
        await self._save_state()
        return status

    async def _save_state(self) -> None:
        run = self.run
        if run._transcript and not run._replaying:
            await run._transcript.save_state(run.step, run.state)

    def ending(self) -> dict[str, Any]:
        run = self.run
        assert run._transcript is not None
        edits = run._transcript.edits(run.step + 1, run.messages)
        return {"answer": run._answer, "verdict": run._verdict, "fails": run.fails, "edits": edits}

    async def end(self) -> None:
        run = self.run
        if run.messages:  # so that the history can be continued, however the run ended
            run.messages += [no_result(c["id"]) for c in run.messages[-1].get("tool_calls") or ()]
        await closing_hooks(run, "on_run_end", run, self._answer())
        if run._hooks.named["on_trace"]:
            run.emit(
                "run_end",
                name=run.name,
                status=run.status,
                steps=run.step,
                answer=self._answer(),
                error=error_text(run._error),
                ms=run.ms,
                usage=run.usage(),
            )

    def result(self) -> Result:
        run, error = self.run, self.run._error
        if self.output and run.status == "pass" and run._parsed is None:  # taken from the journal
            run._parsed = self.output.parse(run._answer)[0]
        return Result(
            answer=self._answer(),
            run=run,
            verdict=run._verdict,
            parsed=run._parsed,
            error=error,
            pending=run._pending,
            divergence=error.divergence if isinstance(error, Diverged) else None,
        )

    def _answer(self) -> str:
        run = self.run
        if run._answer or run._error is None:
            return run._answer
        return f"{'stopped' if run.status == 'budget' else 'error'}: {error_text(run._error)}"
