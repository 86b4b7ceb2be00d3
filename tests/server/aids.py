"""A server on loopback, in this process or as `agl serve`, and ways to talk to it."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import httpx

from agl.host import Clock
from agl.server import serve
from agl.testing import HostHarness

GUARDED = '[approvals]\nguarded = ["calc"]\n'


class Api(httpx.AsyncClient):
    """A signed-in client, with the steps that most tests take."""

    def __init__(self, url, token):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        # Loading certificates would take longer than most tests, and this is plain HTTP.
        super().__init__(base_url=url, headers=headers, timeout=90, trust_env=False, verify=False)

    async def ok(self, method, path, body=None, **options):
        response = await self.request(method, path, json=body, **options)
        assert response.is_success, f"{response.status_code} {response.text}"
        return response.json() if response.content else None

    async def items(self, path):
        return (await self.ok("GET", path))["items"]

    async def submit(self, prompt="Hello", session="s", **fields):
        """The new turn's path."""
        turns = f"/api/sessions/{session}/turns"
        return f"{turns}/{(await self.ok('POST', turns, {'prompt': prompt, **fields}))['id']}"

    async def settled(self, path):
        return await self.ok("GET", f"{path}?wait_s=60")

    async def ask(self, prompt="Hello", session="s", **fields):
        return await self.settled(await self.submit(prompt, session, **fields))

    @contextlib.asynccontextmanager
    async def listening(self, path, **options):
        """The messages of an event stream, each with its SSE id under `id`."""

        async def messages(response):
            event_id = None
            async for line in response.aiter_lines():
                if line.startswith("id: "):
                    event_id = line[4:]
                elif line.startswith("data: "):
                    yield {**json.loads(line[6:]), "id": event_id}

        async with self.stream("GET", path, **options) as response:
            assert response.headers["content-type"].startswith("text/event-stream")
            async with contextlib.aclosing(messages(response)) as stream:
                yield stream

    async def streamed(self, path, **options):
        async with self.listening(f"{path}/stream", **options) as stream:
            return [message async for message in stream]


@contextlib.asynccontextmanager
async def serving(*replies, token=None, allowed_hosts=(), **options):
    """An `Api` of a fresh host, with its `.server`, `.host` and `.llm`."""
    async with (
        HostHarness(*replies, clock=Clock(), **options) as harness,
        serve(harness.host, port=0, token=token, allowed_hosts=allowed_hosts) as server,
        Api(server.url, server.token) as api,
    ):
        api.server, api.host, api.llm = server, harness.host, harness.llm
        yield api


def text_of(events):
    return "".join(event["data"]["text"] for event in events if event["kind"] == "text")


def write_plugin(parent, plugin_id, code):
    folder = Path(parent, plugin_id)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plugin.toml").write_text(f'id = "{plugin_id}"\n')
    (folder / "__init__.py").write_text(textwrap.dedent(code))
    return folder


async def never(_):
    """A model's reply that does not come."""
    await asyncio.Event().wait()


async def until(condition, timeout_s=60):
    """The first true value of a plain or async function."""
    async with asyncio.timeout(timeout_s):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.02)


def environment(model_url, **variables):
    return {
        **os.environ,
        "AGL_BASE_URL": model_url,
        "AGL_MODEL": "scripted",
        "AGL_API_KEY": "sk-scripted-key-0123456789",
        "AGL_KNOWLEDGE_EMBEDDINGS": "off",
        **variables,
    }


def agl(*arguments):
    return [sys.executable, "-m", "agl", *map(str, arguments)]


@dataclass
class Served:
    process: subprocess.Popen
    url: str
    link: str
    token: str
    log: Path

    def api(self):
        return Api(self.url, self.token)

    def records(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


@contextlib.contextmanager
def serve_process(home, model_url, *arguments, port=0, **variables):
    """`agl serve`, ready. It is killed at the end, if it still runs."""
    log = Path(home).with_suffix(".log")
    with (
        log.open("w") as errors,
        subprocess.Popen(
            agl("serve", "--home", home, "--port", port, *arguments),
            env=environment(model_url, **variables),
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        try:
            link = re.search(r"(http://[^/]+)\S+", process.stdout.readline())
            assert link, log.read_text()
            token = variables.get("AGL_TOKEN") or Path(home, "token").read_text().strip()
            yield Served(process, link[1], link[0], token, log)
        finally:
            process.kill()
