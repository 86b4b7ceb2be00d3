"""The loop: prompt, model, action, result, evaluate.

`Loop._cycle` is the whole of it. Tool results send the run back to the model (the inner cycle,
bounded by `max_steps`), and so does a verdict's feedback (the outer one, bounded by
`max_fails`). Retries, streaming, hooks, threads and the journal are behind the calls it makes.
"""

import os
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from agl import events
from agl._base.checks import whole_number
from agl._base.driver import run_sync
from agl._base.messages import Message, Task, content_of, text_of
from agl.errors import ConfigError
from agl.events import Channel, Event
from agl.hooks import Plugins
from agl.journal.journal import Journal, as_journal
from agl.llms.call import ChatModel, checked
from agl.run import Result, Run, Status
from agl.runner import new_run, supervise
from agl.steps.act import act
from agl.steps.evaluate import Evaluator, evaluate, review, usable
from agl.steps.life import Brief, LoopLife
from agl.steps.subagent import answer_of
from agl.steps.think import gather_tools, prompt_additions, think
from agl.tools.tool import Tool
from agl.tools.toolbox import Toolbox, Tools

if TYPE_CHECKING:
    from agl.graph.nodes import LoopNode

__all__ = ["Loop"]

SYSTEM = (
    "You are a careful agent. Call a tool whenever one would help. "
    "Once you know the answer, give it directly."
)
REVISE = "Your answer did not pass review. Feedback: {feedback}\nRevise and answer again."


class RunOptions(TypedDict, total=False):
    context: str | None  # background, sent before the task
    state: dict[str, Any] | None  # becomes `run.state`
    history: Sequence[Message] | None  # earlier messages; their system message is replaced
    run_id: str | None  # with a journal: the run to start, resume, or fetch the result of
    plugins: object  # more plugins, for this run only


class Loop:
    """An agent: a model, tools to act with, and an evaluator that its answer must satisfy.

    A loop holds no state of its own, so any number of runs may share one.
    """

    def __init__(
        self,
        llm: ChatModel,
        tools: Tools = None,
        *,
        evaluate: Evaluator | None = None,
        plugins: object = None,
        system: str = SYSTEM,
        name: str = "loop",
        max_steps: int = 20,
        max_fails: int = 2,
        output_type: Any = None,
        journal: Journal | str | os.PathLike[str] | None = None,
    ) -> None:
        self.llm: ChatModel = checked(llm)
        self.tools = tools if isinstance(tools, Toolbox) else Toolbox(tools)
        self.evaluate = usable(evaluate)
        self.plugins = plugins if isinstance(plugins, Plugins) else Plugins(plugins)
        self.system = system
        self.name = name
        self.max_steps = whole_number("max_steps", max_steps)
        self.max_fails = whole_number("max_fails", max_fails, least=0)
        self.journal = as_journal(journal)
        self._output = None
        if output_type is not None:
            from agl.steps.output import Output

            self._output = Output(output_type)

    async def _cycle(self, run: Run, brief: Brief) -> Status:
        tools = await gather_tools(run, self.tools)
        run.messages = await self._prompt(run, brief)  # Prompt

        while run.step < self.max_steps:
            run.step += 1
            reply = await think(run, self.llm, self._output)  # Model

            if reply.tool_calls:
                await act(run, tools, reply.tool_calls)  # Action, Result
                continue

            verdict = await evaluate(run, reply, self.evaluate, self._output)  # Evaluate
            if not verdict["passed"]:
                run.fails += 1
                if run.fails > self.max_fails:
                    return "fail"
                run.messages.append(_user(REVISE.format(feedback=verdict["feedback"])))
            elif run.step < self.max_steps and (reason := await review(run)):
                run.messages.append(_user(f"Not done yet: {reason}"))
            else:
                return "pass"

        return "max_steps"

    async def _prompt(self, run: Run, brief: Brief) -> list[Message]:
        added = await prompt_additions(run)  # skills, memory
        shape = self._output.instruction if self._output else None
        system = "\n\n".join(filter(None, (self.system, added, shape)))
        return [
            *([{"role": "system", "content": system}] if system else []),
            *brief.history,
            *([_user(f"Context:\n{brief.context}")] if brief.context else []),
            _user(brief.task),
        ]

    # Four ways to run it. Whatever happens is a status on the result; none of them raises it.

    def run(self, task: Task, **options: Unpack[RunOptions]) -> Result:
        """Run `task` to its end. This works in any thread, and under a running event loop."""
        return run_sync(self._run(task, **options))

    async def arun(self, task: Task, **options: Unpack[RunOptions]) -> Result:
        """`run`, for async code."""
        return await self._run(task, **options)

    def stream(self, task: Task, **options: Unpack[RunOptions]) -> Generator[Event]:
        """Yield text and events as they happen, and last the result. Leaving cancels the run."""
        return events.stream(lambda channel: self._run(task, channel, **options))

    def astream(self, task: Task, **options: Unpack[RunOptions]) -> AsyncGenerator[Event]:
        """`stream`, for async code."""
        return events.astream(lambda channel: self._run(task, channel, **options))

    def replay(self, run_id: str) -> Result:
        """Run today's code against a journaled run, with no model and no tools.

        The result's `divergence` is the first request that differs from the record, or `None`.
        """
        if self.journal is None:
            raise ConfigError("There is nothing to replay from. Give the loop journal=.")
        tape = self.journal._tape_to_replay(run_id)
        opening = tape.get("start")
        brief = Brief(opening.get("task", ""), opening.get("context"), [])
        run = new_run(self.name, text_of(brief.task), self.llm.model, self.plugins, run_id=run_id)
        run._tape, run._replaying = tape, True
        return run_sync(self._live(run, brief))

    # A loop as a part of something larger. Its runs resume and pause with their parent.

    def as_tool(self, name: str | None = None, description: str = "") -> Tool[[str], Any]:
        """This loop as a subagent: a tool that takes a task and returns the answer."""

        async def delegate(task: str) -> str:
            return answer_of(await self._arun_as_child(task))

        description = description or f"Hand a task to {self.name}, and get its answer."
        return Tool(delegate, name=name or self.name, description=description, idempotent=True)

    def as_node(self, task: str | Callable[[dict[str, Any]], Task], *, out: str) -> "LoopNode":
        """This loop as a graph node. `task` is a template over the state, or a function of it.

        The node sets `out` to the answer, and `<out>_run` to the run's id, status and usage.
        With an `output_type`, `<out>_parsed` is the answer as plain data.
        """
        from agl.graph.nodes import LoopNode

        return LoopNode(self._arun_as_child, task, out, typed=self._output is not None)

    async def _arun_as_child(self, task: Task, **options: Unpack[RunOptions]) -> Result:
        return await self._run(task, derived=True, **options)

    async def _run(
        self,
        task: Task,
        channel: Channel | None = None,
        *,
        derived: bool = False,
        context: str | None = None,
        state: dict[str, Any] | None = None,
        history: Sequence[Message] | None = None,
        run_id: str | None = None,
        plugins: object = None,
    ) -> Result:
        brief = Brief(content_of(task), context, list(history or ()))
        groups = (self.plugins,) if plugins is None else (self.plugins, Plugins(plugins))
        place: dict[str, Any] = {"run_id": run_id, "channel": channel, "derived": derived}
        run = new_run(self.name, text_of(brief.task), self.llm.model, *groups, state=state, **place)
        return await self._live(run, brief)

    async def _live(self, run: Run, brief: Brief) -> Result:
        life = LoopLife(run, brief, self.llm, self._output, self._cycle)
        await supervise(run, life, self.journal)
        return life.result()


def _user(content: Any) -> Message:
    return {"role": "user", "content": content}
