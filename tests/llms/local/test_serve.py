"""llama.cpp itself, on a model with random weights."""

import json
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import pytest

from agl.errors import ConfigError
from agl.llms import local
from agl.llms.local.models import DEFAULT_FILE, DEFAULT_REPO, locate
from tests.llms.local.standin import tiny_checkpoint


@pytest.fixture
def tiny(hub):
    hub.repos["acme/SmolLM2-tiny"] = tiny_checkpoint()
    yield (path := locate("acme/SmolLM2-tiny"))
    if server := local._by_file.get(path.resolve()):
        server.stop()


def chat(served, key, text="hello"):
    body = {"messages": [{"role": "user", "content": text}], "max_tokens": 0}
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    request = Request(f"{served.base_url}/chat/completions", json.dumps(body).encode(), headers)
    with urlopen(request) as response:
        return json.load(response)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_a_model_has_one_server_on_loopback_behind_a_key(tiny):
    with ThreadPoolExecutor() as pool:
        served, *others = pool.map(
            local.serve, [str(tiny), str(tiny), f"{tiny.parent}/./{tiny.name}"]
        )

    assert all(other is served for other in others)
    assert served.base_url.startswith("http://127.0.0.1:")
    assert served.params["temperature"] == 0
    assert served.api_key not in repr(served)
    assert chat(served, served.api_key)["model"] == served.model == "SmolLM2-tiny-Q8_0"
    with pytest.raises(HTTPError, match="401"):
        chat(served, "another key")


def test_the_context_size_is_a_setting(tiny, monkeypatch):
    monkeypatch.setenv("AGL_LOCAL_CONTEXT", "256")
    served = local.serve(str(tiny))

    with pytest.raises(HTTPError) as refusal:
        chat(served, served.api_key, "x" * 300)
    assert json.load(refusal.value)["error"]["n_ctx"] == 256


def test_the_default_model_starts_with_one_line_and_no_noise(hub, tiny):
    hub.repos[DEFAULT_REPO] = {DEFAULT_FILE: tiny.read_bytes().replace(b"SmolLM2", b"Another")}

    done = python("from agl.llms.local import serve; s = serve(''); print(s.model, *s.params)")

    assert (done.returncode, done.stdout) == (0, "Qwen3-1.7B-Q8_0 temperature top_p max_tokens\n")
    assert done.stderr.startswith("agl: using the embedded model Qwen/")
    assert done.stderr.count("\n") == 1


def test_asking_whether_it_is_available_loads_nothing_heavy():
    heavy = "{'xllamacpp', 'huggingface_hub', 'numpy'} & set(sys.modules)"

    done = python(f"import sys; from agl.llms import local; print(local.available(), {heavy})")

    assert done.stdout == "True set()\n"


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)

    assert not local.available()
    with pytest.raises(ConfigError, match=r"pip install '\.\[local\]'"):
        local.serve("absent.gguf")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a GGUF file"),
        (b"<!doctype html>", "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (None, "cannot load .*corrupted or incomplete"),
    ],
)
def test_a_file_that_is_no_model_is_refused_quietly(tiny, capfd, content, message):
    Path("bad.gguf").write_bytes(tiny.read_bytes()[:-9000] if content is None else content)
    capfd.readouterr()

    with pytest.raises(ConfigError, match=message):
        local.serve("bad.gguf")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("value", ["0", "many", "1.5", "-1"])
def test_a_wrong_thread_count_is_refused_before_any_download(hub, monkeypatch, value):
    monkeypatch.setenv("AGL_LOCAL_THREADS", value)

    with pytest.raises(ConfigError, match=r"AGL_LOCAL_THREADS.*whole number"):
        local.serve("acme/x")
    assert hub.requests == []


def test_a_server_that_died_is_replaced(tiny):
    first = local.serve(str(tiny))
    local._by_file[tiny.resolve()].stop()

    second = local.serve(str(tiny))

    assert second is not first
    assert chat(second, second.api_key)["choices"]


MID_REPLY = """
import json, signal, sys, urllib.request
from agl.llms.local import serve

signal.signal(signal.SIGINT, signal.default_int_handler)
served = serve(sys.argv[1])
body = {"prompt": "a", "stream": True, "ignore_eos": True, "grammar": "root ::= [a-z]+"}
headers = {"Authorization": f"Bearer {served.api_key}"}
url = f"{served.base_url}/completions"
reply = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
reply.readline()
try:
    print(served.base_url, flush=True)
    sys.stdin.readline()
except KeyboardInterrupt:
    sys.exit(130)
"""


def listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


@pytest.mark.parametrize(
    ("ending", "code"), [(None, 0), (signal.SIGINT, 130), (signal.SIGKILL, -9)]
)
def test_the_server_ends_with_its_process_in_the_middle_of_a_reply(tiny, ending, code):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", MID_REPLY, tiny], text=True, **pipes) as process:
        url = process.stdout.readline().strip()
        assert listening(url)
        if ending:
            process.send_signal(ending)
        output = process.communicate()

    assert (process.returncode, output) == (code, ("", ""))
    while ending == signal.SIGKILL and listening(url):  # bounded by the test's time limit
        time.sleep(0.01)
    assert not listening(url)
