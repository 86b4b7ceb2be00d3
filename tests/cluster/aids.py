import asyncio
import contextlib
import threading
import time
from pathlib import Path

PATIENCE_S = 60  # only a failing test waits this long


async def until(condition):
    async with asyncio.timeout(PATIENCE_S):
        while not (found := condition()):
            await asyncio.sleep(0.02)
    return found


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def write_plugin(home, code):
    folder = Path(home, "plugins", "probe")
    folder.mkdir(parents=True)
    (folder / "plugin.toml").write_text('id = "probe"\n')
    (folder / "__init__.py").write_text(code)


class Lending:
    """A plugin that gives every run some tools."""

    def __init__(self, *tools):
        self.tools = list(tools)

    def provide_tools(self, run):
        return self.tools


class Proxy:
    """Stands before a service on loopback, to add TLS or to cut the line. It has its own thread."""

    def __init__(self, port, tls=None):
        self.target, self.tls = port, tls
        self.connected = True
        self._writers = []

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()
        listening = asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=self.tls)
        self._server = asyncio.run_coroutine_threadsafe(listening, self._loop).result()
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    def __exit__(self, *_):
        self.cut()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()

    def cut(self):
        async def abort():
            while self._writers:
                self._writers.pop().transport.abort()
            await asyncio.sleep(0)

        self.connected = False
        asyncio.run_coroutine_threadsafe(abort(), self._loop).result()

    def _run(self):
        with asyncio.Runner(loop_factory=lambda: self._loop):
            self._loop.run_forever()
            self._server.close()

    async def _serve(self, reader, writer):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            if self.connected:
                self._writers.append(writer)
                answers, onward = await asyncio.open_connection("127.0.0.1", self.target)
                self._writers.append(onward)
                await asyncio.gather(self._pump(reader, onward), self._pump(answers, writer))

    async def _pump(self, reader, writer):
        with contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)
