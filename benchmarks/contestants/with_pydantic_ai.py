from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import SimpleNamespace

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.script import API_KEY, MAX_STEPS, MODEL, SYSTEM, Tool


@asynccontextmanager
async def agent(url: str, tool: Tool) -> AsyncIterator[SimpleNamespace]:
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=url, api_key=API_KEY))
    built = Agent(model, instructions=SYSTEM, tools=[tool])
    limits = UsageLimits(request_limit=MAX_STEPS)

    async def run(task: str) -> str:
        return (await built.run(task, usage_limits=limits)).output

    async def stream(task: str) -> AsyncIterator[str]:
        async with built.run_stream(task) as result:
            async for text in result.stream_text(delta=True, debounce_by=None):
                yield text

    yield SimpleNamespace(run=run, stream=stream)
