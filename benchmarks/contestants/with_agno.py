from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import SimpleNamespace

from agno.agent import Agent, RunEvent
from agno.models.openai import OpenAIChat

from benchmarks.script import API_KEY, MODEL, SYSTEM, Tool


@asynccontextmanager
async def agent(url: str, tool: Tool) -> AsyncIterator[SimpleNamespace]:
    model = OpenAIChat(id=MODEL, base_url=url, api_key=API_KEY)
    built = Agent(model=model, instructions=SYSTEM, tools=[tool], telemetry=False)

    async def run(task: str) -> str:
        return (await built.arun(task)).content

    async def stream(task: str) -> AsyncIterator[str]:
        async for event in built.arun(task, stream=True):
            if event.event == RunEvent.run_content:
                yield event.content

    yield SimpleNamespace(run=run, stream=stream)
