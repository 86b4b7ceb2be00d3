"""The model's turn: one request and its reply, bought or taken from the journal."""

from typing import TYPE_CHECKING, Any

from agl.errors import BudgetExceeded, JournalError
from agl.journal.replay import Diverged, compare, lines
from agl.journal.transcript import recorded_reply, reply_record
from agl.llms.call import Call, ChatModel, aside, complete
from agl.llms.reply import Reply
from agl.run import Run
from agl.tools.toolbox import Toolbox, flatten

if TYPE_CHECKING:
    from agl.steps.output import Output


async def gather_tools(run: Run, own: Toolbox) -> Toolbox:
    """The loop's tools and its plugins'. The first to have a name keeps it."""
    tools = own
    for hook in run._hooks.named["provide_tools"]:
        if extra := [tool for tool in flatten(await hook(run)) if tool.name not in tools]:
            tools += extra
    run._tool_specs = tools.specs
    return tools


async def prompt_additions(run: Run) -> str:
    """What plugins add to the system prompt. A resume takes the whole prompt from its record."""
    recorded = run._tape and "llm:1" in run._tape and not run._replaying
    return "" if recorded else await run._hooks.system_prompt(run)


async def think(run: Run, llm: ChatModel, output: "Output | None") -> Reply:
    """Send `run.messages`, and append the reply to them."""
    record = run._tape.get(f"llm:{run.step}") if run._tape else None
    if record and not run._replaying:
        assert run._transcript is not None
        run._transcript.apply(run.step, record["edits"])
        run._transcript.copy_into(run.messages)
        return _keep(run, recorded_reply(record))
    await run._wait_for_reader()
    await run._hooks.fire("on_llm_request", run, run.messages)
    call = Call(llm, run.messages, run._tool_specs or None, run)
    call.schema = output.format if output else None
    call.on_text = run._stream_text if run._channel else None
    reply = _replayed(run, record) if run._replaying and run._tape else await _buy(run, call)
    await run._hooks.fire("on_llm_response", run, _keep(run, reply))
    if call.overdraft:
        raise call.overdraft
    return reply


def _keep(run: Run, reply: Reply) -> Reply:
    run.messages.append(reply.raw_message)
    if not reply.tool_calls:
        run._answer = reply.text
    return reply


async def _buy(run: Run, call: Call) -> Reply:
    try:
        return await _ask(run, call)
    except BudgetExceeded:
        if call.usage is None:
            run.step -= 1  # it counts calls made
        raise
    except Exception as error:
        if call.usage is not None or isinstance(error, JournalError):
            raise
        for hook in run._hooks.named["recover"]:
            if await hook(run, error) is True:
                call.start_over("retry", attempt=1, wait_s=0, error=str(error))
                break
        else:
            raise
    call.messages = run.messages
    return await _ask(run, call)


async def _ask(run: Run, call: Call) -> Reply:
    tape, transcript = run._tape, run._transcript
    if tape is None or transcript is None:
        return await (aside(call) if run.parent else complete(call))

    async def record(reply: Reply) -> None:
        request: dict[str, Any] = {"edits": transcript.edits(run.step, call.messages)}
        if run.step == 1:
            request["tools"] = call.tools
        await transcript.save_state(run.step - 1, run.state)
        await tape.put(f"llm:{run.step}", request | reply_record(reply))

    return await complete(call, record)


def _replayed(run: Run, record: dict[str, Any] | None) -> Reply:
    assert run._tape is not None and run._transcript is not None
    if record is None:
        if "end" not in run._tape:
            raise JournalError(
                f"The record of {run.id!r} stops before step {run.step}, unfinished."
            )
        raise Diverged(run.step, ["(the run had ended)"], lines(run.messages[-1:]))
    run._transcript.apply(run.step, record["edits"])
    tools = (record["tools"], run._tool_specs or None) if run.step == 1 else (None, None)
    compare(run.step, run._transcript.messages, run.messages, tools)
    return recorded_reply(record)
