"""Text to vectors: what an embedder is, and the one that runs in this process."""

import asyncio
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from agl._base import extras, system
from agl._base.threads import in_thread

LOCAL_MODEL = "Xenova/all-MiniLM-L6-v2"
_FILES = ("tokenizer.json", "onnx/model_quantized.onnx")
_WINDOW_TOKENS = 256  # the longest input that the model is meant for
_WINDOWS = 4


class Embedder(Protocol):
    """Anything that turns texts into vectors."""

    name: str  # of the model; when it changes, every chunk is embedded again

    async def embed(self, texts: Sequence[str]) -> Sequence[Sequence[float]]:
        """One vector for each text, in order."""


class LocalEmbedder:
    """MiniLM on ONNX Runtime. It is downloaded (23 MB) and loaded on first use, in a thread."""

    name = LOCAL_MODEL

    def __init__(self) -> None:
        modules = ("numpy", "onnxruntime", "tokenizers", "huggingface_hub")
        extras.require("host", "Search by meaning", *modules)
        # Not daemon threads: one that is inside ONNX Runtime at exit aborts the process.
        self._pool = ThreadPoolExecutor(min(system.usable_cpus(), 4), "agl-embedder")
        self._loading = threading.Lock()
        self._paths: list[str] = []
        self._loaded: tuple[Any, Any] | None = None

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        if not self._paths:
            await in_thread(self._fetch)
        # One at a time: padding a batch wastes work, and shifts a quantized model's numbers.
        return [await asyncio.wrap_future(self._pool.submit(self._embed, text)) for text in texts]

    def _embed(self, text: str) -> list[float]:
        import numpy as np

        tokenizer, session = self._load()
        first, *tokens, last = tokenizer.encode(text, padding=None, truncation=None).ids
        step = _WINDOW_TOKENS - 2
        states = []
        for start in range(0, len(tokens) or 1, step)[:_WINDOWS]:
            ids = np.array([[first, *tokens[start : start + step], last]], np.int64)
            inputs = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            states.append(session.run(None, inputs)[0][0])
        vector: list[float] = np.concatenate(states).mean(axis=0).tolist()
        return vector

    def _fetch(self) -> None:
        """Find the model's files. Once they are cached, the hub is never asked again."""
        with self._loading:
            from huggingface_hub import hf_hub_download, try_to_load_from_cache

            cached = {name: try_to_load_from_cache(LOCAL_MODEL, name) for name in _FILES}
            self._paths = [
                path if isinstance(path, str) else hf_hub_download(LOCAL_MODEL, name)
                for name, path in cached.items()
            ]

    def _load(self) -> tuple[Any, Any]:
        with self._loading:
            if self._loaded is None:
                os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
                import onnxruntime  # type: ignore[import-untyped]
                from tokenizers import Tokenizer

                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = 1  # more would spin between calls
                tokenizer, model = self._paths
                self._loaded = (
                    Tokenizer.from_file(tokenizer).compile(),
                    onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]),
                )
            return self._loaded
