from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from agl.errors import ConfigError
from agl.knowledge import GatewayEmbedder, Knowledge
from agl.llms import LLM
from tests.knowledge.aids import Topics, caught_up, found

KEY = "sk-embeddings-0123456789"


@pytest.fixture
async def gateway():
    """Answers with its vectors in reverse order, as the format allows; or with `reply`."""
    state = SimpleNamespace(requests=[], reply=None)

    async def embeddings(request):
        body = await request.json()
        state.requests.append((request.path_qs, request.headers, body))
        if state.reply:
            return web.Response(status=state.reply[0], text=state.reply[1])
        vectors = await Topics().embed(body["input"])
        data = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
        return web.json_response({"object": "list", "data": data[::-1]})

    app = web.Application()
    app.router.add_post("/{path:.*}", embeddings)
    async with TestServer(app, host="127.0.0.1") as server:
        state.url = f"http://127.0.0.1:{server.port}"
        state.llm = LLM("chat-model", base_url=f"{state.url}/v1", api_key=KEY)
        yield state


async def test_chunks_are_embedded_in_batches_with_the_models_key(gateway, keywords, open_index):
    for text in ("cat", "car", "rain"):
        await keywords.add(text)

    async with Knowledge(open_index(), embedder=GatewayEmbedder(gateway.llm, "tiny")) as knowledge:
        await caught_up(knowledge)
        assert await found(knowledge, "kitten", k=1) == ["cat"]

    _, headers, body = gateway.requests[1]
    assert headers["Authorization"] == f"Bearer {KEY}"
    assert body == {"model": "tiny", "input": ["cat", "car", "rain"]}


@pytest.mark.parametrize(
    ("base", "api", "path"),
    [
        ("/v1", "responses", "/v1/embeddings"),
        ("", "anthropic", "/v1/embeddings"),
        (
            "/openai/deployments/chat?api-version=1",
            "chat",
            "/openai/deployments/tiny/embeddings?api-version=1",
        ),
    ],
)
async def test_the_endpoint_sits_beside_the_models(gateway, base, api, path):
    await GatewayEmbedder(LLM("m", base_url=gateway.url + base, api=api), "tiny").embed(["cat"])

    assert gateway.requests[0][0] == path


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (401, f'{{"error": {{"message": "bad key {KEY}"}}}}', "bad key"),
        (404, "<html><title>Not Found</title></html>", "HTTP 404"),
        (200, '{"error": "model is loading"}', "model is loading"),
        (200, '{"data": []}', "one vector"),
    ],
)
async def test_a_failing_gateway_is_named(gateway, open_index, caplog, status, body, cause):
    gateway.reply = (status, body)
    knowledge = Knowledge(open_index(), embedder=GatewayEmbedder(gateway.llm))

    await knowledge.add("cat")

    assert await found(knowledge, "cat") == ["cat"]
    assert cause in caplog.text
    assert KEY not in caplog.text


@pytest.mark.parametrize("llm", [object, lambda: LLM("local:"), lambda: LLM("needs-a-key")])
def test_a_model_without_a_usable_gateway_is_refused(llm):
    with pytest.raises(ConfigError, match=r"api_base|AGL_API_KEY"):
        GatewayEmbedder(llm())
