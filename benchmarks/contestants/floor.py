"""The least that a step can cost: a request, a parse and a call, with no checks and no thread."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any

import aiohttp
from msgspec import json

from benchmarks.script import API_KEY, MODEL, SYSTEM, Tool

_INTEGERS = {"key": {"type": "integer"}, "size": {"type": "integer"}}


@asynccontextmanager
async def agent(url: str, tool: Tool) -> AsyncIterator[SimpleNamespace]:
    schema = {"type": "object", "properties": _INTEGERS, "required": [*_INTEGERS]}
    tools = [{"type": "function", "function": {"name": tool.__name__, "parameters": schema}}]

    def opening(task: str) -> list[dict[str, Any]]:
        return [{"role": "system", "content": SYSTEM}, {"role": "user", "content": task}]

    def post(messages: list[dict[str, Any]], **more: Any) -> Any:
        body = json.encode({"model": MODEL, "messages": messages, "tools": tools, **more})
        return session.post(f"{url}/chat/completions", data=body)

    async def run(task: str) -> str:
        messages = opening(task)
        while True:
            async with post(messages) as response:
                message = json.decode(await response.read())["choices"][0]["message"]
            if not message.get("tool_calls"):
                return message["content"]
            messages.append(message)
            for call in message["tool_calls"]:
                result = tool(**json.decode(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    async def stream(task: str) -> AsyncIterator[str]:
        rest = b""
        async with post(opening(task), stream=True) as response:
            async for data in response.content.iter_any():
                *events, rest = (rest + data).split(b"\n\n")
                for event in events:
                    if event != b"data: [DONE]" and (choices := json.decode(event[6:])["choices"]):
                        yield choices[0]["delta"].get("content")

    headers = {"Authorization": f"Bearer {API_KEY}", "Content-Type": "application/json"}
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:
        yield SimpleNamespace(run=run, stream=stream)
