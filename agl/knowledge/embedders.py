"""Text to vectors: a small model in this process, or the gateway's embeddings endpoint."""

import os
import threading
from collections.abc import Sequence
from typing import Any, Protocol

from agl._base import extras, system
from agl._base.threads import in_thread

LOCAL_MODEL = "Xenova/all-MiniLM-L6-v2"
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
        self._loading = threading.Lock()
        self._cpus = threading.Semaphore(system.usable_cpus())
        self._loaded: tuple[Any, Any] | None = None

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        # One at a time: padding a batch wastes work, and shifts a quantized model's numbers.
        return [await in_thread(self._embed, text) for text in texts]

    def _embed(self, text: str) -> list[float]:
        import numpy as np

        tokenizer, session = self._load()
        first, *tokens, last = tokenizer.encode(text, padding=None, truncation=None).ids
        step = _WINDOW_TOKENS - 2
        states = []
        with self._cpus:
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

    def _load(self) -> tuple[Any, Any]:
        with self._loading:
            if self._loaded is None:
                os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
                import onnxruntime  # type: ignore[import-untyped]
                from tokenizers import Tokenizer

                options = onnxruntime.SessionOptions()
                options.intra_op_num_threads = 1  # more would spin between calls
                self._loaded = (
                    Tokenizer.from_file(_file("tokenizer.json")).compile(),
                    onnxruntime.InferenceSession(
                        _file("onnx/model_quantized.onnx"), options, ["CPUExecutionProvider"]
                    ),
                )
            return self._loaded


def _file(name: str) -> str:
    """A file of the local model. Once it is cached, the hub is never asked again."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(LOCAL_MODEL, name)
    return cached if isinstance(cached, str) else hf_hub_download(LOCAL_MODEL, name)
