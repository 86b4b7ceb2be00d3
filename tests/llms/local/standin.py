"""A hub on loopback, and a checkpoint with random weights that is small enough to load at once."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import safetensors.numpy


class Hub:
    def __init__(self):
        self.repos = {}  # repo -> {file name: bytes}
        self.requests = []  # (method, path, headers)
        self.status = 403  # for what it does not have
        self.send = lambda out, data: out.write(data)
        self.honours_range = True
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self._server.handle_error = lambda *_: None  # clients are killed on purpose
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def downloads(self):
        """The Range header, or None, of each download."""
        return [h["Range"] for m, path, h in self.requests if m == "GET" and "/resolve/" in path]

    def close(self):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        hub.requests.append((self.command, self.path, self.headers))
        path = self.path.partition("?")[0]
        if (repo := path.removeprefix("/api/models/")) in hub.repos:
            listing = {"id": repo, "siblings": [{"rfilename": name} for name in hub.repos[repo]]}
            return self.answer(200, json.dumps(listing).encode())
        repo, _, name = path[1:].partition("/resolve/main/")
        if (data := hub.repos.get(repo, {}).get(name)) is None:
            return self.answer(hub.status, b"")
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.honours_range else 0
        etag = hashlib.sha256(data).hexdigest()
        return self.answer(206 if start else 200, data[start:], etag)

    do_HEAD = do_GET

    def answer(self, status, body, etag=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if etag:
            self.send_header("ETag", f'"{etag}"')
            self.send_header("X-Repo-Commit", "c" * 40)
        self.end_headers()
        if self.command == "GET" and etag:
            self.server.hub.send(self.wfile, body)
        elif self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def tiny_checkpoint():
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(c) for c in (*visible, *range(256, 512 - len(visible)))]
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    vocabulary = {token: i for i, token in enumerate([*special, *alphabet, "ab"])}
    shapes = {"embed_tokens": (len(vocabulary), 64), "norm": (64,)}
    shapes |= {f"layers.0.self_attn.{p}_proj": (64, 64) for p in "qkvo"}
    shapes |= {f"layers.0.mlp.{p}_proj": (64, 64) for p in ("gate", "up", "down")}
    shapes |= {f"layers.0.{p}_layernorm": (64,) for p in ("input", "post_attention")}
    random = np.random.default_rng(0)
    weights = {
        f"model.{k}.weight": random.normal(0, 0.1, s).astype("f4") for k, s in shapes.items()
    }
    documents = {
        "config.json": {
            "model_type": "llama",
            "vocab_size": len(vocabulary),
            "max_position_embeddings": 8192,
            "hidden_size": 64,
            "intermediate_size": 64,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
            "num_key_value_heads": 2,
            "rms_norm_eps": 1e-5,
            "rope_theta": 10000,
            "tie_word_embeddings": True,
        },
        "tokenizer.json": {
            "added_tokens": [{"content": t, "id": vocabulary[t], "special": True} for t in special],
            "model": {"vocab": vocabulary, "merges": [["a", "b"]]},
        },
        "tokenizer_config.json": {
            "bos_token": special[1],
            "eos_token": special[2],
            "pad_token": special[2],
            "unk_token": special[0],
            "chat_template": "{% for m in messages %}{{ m.content }}\n{% endfor %}",
        },
    }
    files = {name: json.dumps(document).encode() for name, document in documents.items()}
    return files | {"model.safetensors": safetensors.numpy.save(weights)}
