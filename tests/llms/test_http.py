"""HTTP itself, against servers that write their own bytes."""

import asyncio
import base64
import contextlib
import gzip
import json
import ssl

import pytest
import trustme

from agl import LLM, ConfigError, LLMError
from agl.testing import ScriptedServer

HI = [{"role": "user", "content": "Hi."}]
BODY = json.dumps({"choices": [{"message": {"content": "hi"}}]}).encode()


def response(body=BODY, status=b"200 OK", more=b""):
    return b"HTTP/1.1 %b\r\n%bContent-Length: %d\r\n\r\n%b" % (status, more, len(body), body)


@contextlib.asynccontextmanager
async def listening(handle):
    async def closing(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            await handle(reader, writer)

    server = await asyncio.start_server(closing, "127.0.0.1", 0)
    with contextlib.closing(server):
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


async def read_request(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    await reader.readexactly(int(head.rpartition(b"Content-Length: ")[2]))
    return head.decode()


def answering(raw, heads=None):
    async def handle(reader, writer):
        head = await read_request(reader)
        heads is None or heads.append(head)
        writer.write(raw)
        await writer.drain()

    return listening(handle)


def client(place, **options):
    return LLM("m", base_url=f"http://{place}/v1", **{"max_retries": 0} | options)


@pytest.mark.parametrize(
    "raw",
    [
        b"HTTP/1.1 103 Early Hints\r\n\r\n" + response(),
        response(gzip.compress(BODY), more=b"Content-Encoding: gzip\r\n"),
        b"HTTP/1.0 200 OK\r\n\r\n" + BODY,
    ],
    ids=["hints first", "compressed", "ended by closing"],
)
async def test_any_valid_response_is_read(raw):
    async with answering(raw) as place:
        assert (await client(place).achat(HI)).text == "hi"


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b"SSH-2.0-OpenSSH\r\n\r\n",
        response()[:-5],
        response(b"not gzip at all", more=b"Content-Encoding: gzip\r\n"),
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\n{   }\r\nzz\r\n",
    ],
    ids=["nothing", "not HTTP", "cut short", "bad compression", "bad chunks"],
)
async def test_a_broken_response_may_be_retried(raw):
    async with answering(raw) as place:
        with pytest.raises(LLMError, match="broke before") as caught:
            await client(place).achat(HI)

    assert caught.value.transient


async def test_a_connection_that_the_server_closed_is_not_used_again():
    async with answering(response(more=b"Connection: close\r\n")) as place:
        llm = client(place)
        assert [(await llm.achat(HI)).text for _ in range(3)] == ["hi"] * 3


async def test_a_connection_with_half_a_request_on_it_is_not_used_again():
    connections, done = [], asyncio.Event()

    async def refuse_early(reader, writer):
        connections.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(response(b"{}", b"401 No"))
        await done.wait()

    async with listening(refuse_early) as place:
        for _ in range(2):
            with pytest.raises(LLMError, match="401"):
                await client(place).achat([{"role": "user", "content": "x" * 30_000_000}])
        done.set()

    assert len(connections) == 2


async def test_a_cancelled_calls_late_reply_reaches_no_other_call():
    asked = asyncio.Event()

    async def slowly(request):
        asked.set()
        await asyncio.sleep(0.2)
        return "late"

    loop = asyncio.get_running_loop()
    asked.set = lambda set_=asked.set: loop.call_soon_threadsafe(set_)
    with ScriptedServer(slowly, "fresh") as server:
        first = asyncio.create_task(server.llm().achat(HI))
        await asked.wait()
        first.cancel()
        await asyncio.wait([first])

        assert (await server.llm().achat(HI)).text == "fresh"


async def test_the_users_headers_replace_ours_and_cannot_add_lines():
    heads = []
    async with answering(response(), heads) as place:
        await client(place, api_key="k", headers={"authorization": "Mine"}).achat(HI)
        with pytest.raises(ConfigError, match="line break"):
            await client(place, headers={"X-Note": "a\r\nX-Other: b"}).achat(HI)

    assert "authorization: Mine\r\n" in heads[0]
    assert "Bearer" not in heads[0]


async def test_a_proxy_gets_the_whole_url_and_its_credentials(monkeypatch):
    heads = []
    async with answering(response(), heads) as proxy, answering(b"") as place:
        monkeypatch.setenv("http_proxy", f"http://me:pw@{proxy}")
        monkeypatch.setenv("no_proxy", "example.org")
        await client(place).achat(HI)

    assert heads[0].startswith(f"POST http://{place}/v1/chat/completions HTTP/1.1\r\n")
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'me:pw').decode()}\r\n" in heads[0]


async def test_https_goes_through_a_proxys_tunnel_which_is_kept(monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    tunnels = []

    async def copy(reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far = await asyncio.open_connection(*tunnels[-1].split()[1].split(":"))
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far[1]), copy(far[0], writer))

    with ScriptedServer("one", "two", tls=tls) as server:
        async with listening(tunnel) as proxy:
            monkeypatch.setenv("https_proxy", f"http://me:pw@{proxy}")
            monkeypatch.setenv("no_proxy", "example.org")
            monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
            llm = server.llm()
            assert [(await llm.achat(HI)).text for _ in range(2)] == ["one", "two"]

    assert ["Proxy-Authorization" in head for head in tunnels] == [True]
    assert "Proxy-Authorization" not in server.requests[1].headers
