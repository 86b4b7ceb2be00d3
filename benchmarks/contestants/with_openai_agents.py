from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import SimpleNamespace

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from benchmarks.script import API_KEY, MAX_STEPS, MODEL, SYSTEM, Tool


@asynccontextmanager
async def agent(url: str, tool: Tool) -> AsyncIterator[SimpleNamespace]:
    set_tracing_disabled(True)
    model = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=url, api_key=API_KEY))
    built = Agent(name="bench", instructions=SYSTEM, model=model, tools=[function_tool(tool)])

    async def run(task: str) -> str:
        return (await Runner.run(built, task, max_turns=MAX_STEPS)).final_output

    async def stream(task: str) -> AsyncIterator[str]:
        async for event in Runner.run_streamed(built, task).stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith("output_text.delta"):
                yield event.data.delta

    yield SimpleNamespace(run=run, stream=stream)
