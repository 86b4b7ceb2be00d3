"""A SmolLM2 checkpoint as a Q8_0 GGUF file, without torch."""

import contextlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (importing it teaches numpy about bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from agl.errors import ConfigError
from agl.llms.local.progress import Progress

Q8_0 = gguf.GGMLQuantizationType.Q8_0


def to_gguf(repo: str, fetch: Callable[[str], Path], target: Path) -> None:
    """Write the checkpoint whose files `fetch` gives. `target` appears only once it is whole."""
    # A GGUF names its tokenizer's rules, and a wrong guess yields a model that quietly babbles.
    if "smollm2" not in repo.lower():
        raise _cannot_convert(repo, "agl converts only SmolLM2 checkpoints")
    part = target.with_name(f"{target.name}.part")
    try:
        config = json.loads(fetch("config.json").read_bytes())
        if config["model_type"] != "llama" or config.get("rope_scaling"):
            raise _cannot_convert(repo, "it is not a plain SmolLM2 checkpoint")
        with contextlib.closing(gguf.GGUFWriter(part, "llama")) as writer:
            writer.add_name(repo.partition("/")[2])
            _add_shape(writer, config)
            _add_tokenizer(writer, fetch("tokenizer.json"), fetch("tokenizer_config.json"))
            _add_weights(writer, fetch("model.safetensors"), config, f"converting {repo}")
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
    except (KeyError, json.JSONDecodeError, SafetensorError, gguf.QuantError) as error:
        raise _cannot_convert(repo, f"its checkpoint is not as expected ({error!r})") from error
    with part.open("ab") as file:
        os.fsync(file.fileno())
    part.replace(target)


def _cannot_convert(repo: str, reason: str) -> ConfigError:
    return ConfigError(
        f"{repo} holds no GGUF file, and {reason}. Name a repository that has one; "
        "their names usually end in -GGUF."
    )


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    heads = config["num_attention_heads"]
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_rope_dimension_count(config["hidden_size"] // heads)


def _add_tokenizer(writer: gguf.GGUFWriter, vocabulary: Path, options: Path) -> None:
    tokenizer = json.loads(vocabulary.read_bytes())
    settings = json.loads(options.read_bytes())
    added = tokenizer["added_tokens"]
    ids = tokenizer["model"]["vocab"] | {t["content"]: t["id"] for t in added}
    tokens = sorted(ids, key=ids.__getitem__)
    types = dict.fromkeys(tokens, gguf.TokenType.NORMAL)
    for t in added:
        kind = "CONTROL" if t["special"] else "USER_DEFINED"
        types[t["content"]] = gguf.TokenType[kind]
    merges = tokenizer["model"]["merges"]  # "a b" in older files, ["a", "b"] in newer
    writer.add_tokenizer_model("gpt2")  # llama.cpp's name for byte-level BPE
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(list(types.values()))
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_unk_token_id(ids[settings["unk_token"]])
    writer.add_pad_token_id(ids[settings["pad_token"]])
    writer.add_add_bos_token(False)  # the chat template writes <|im_start|> itself
    writer.add_add_space_prefix(False)
    writer.add_chat_template(settings["chat_template"])


def _add_weights(writer: gguf.GGUFWriter, path: Path, config: dict[str, Any], label: str) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    with safe_open(path, "numpy") as tensors:
        sources = sorted(tensors.keys())
        if config.get("tie_word_embeddings") and "lm_head.weight" in sources:
            sources.remove("lm_head.weight")  # llama.cpp then reuses the input embeddings
        with contextlib.closing(Progress(label, len(sources))) as progress:
            for done, source in enumerate(sources, 1):
                if (name := names.get_name(source, try_suffixes=(".weight",))) is None:
                    raise KeyError(source)
                _add_tensor(writer, name, tensors.get_tensor(source).astype(np.float32), config)
                progress.show(done)


def _add_tensor(
    writer: gguf.GGUFWriter, name: str, weight: NDArray[np.float32], config: dict[str, Any]
) -> None:
    if name.endswith(".attn_q.weight"):
        weight = _interleave_rope(weight, config["num_attention_heads"])
    elif name.endswith(".attn_k.weight"):
        weight = _interleave_rope(weight, config["num_key_value_heads"])
    if weight.ndim == 1:
        writer.add_tensor(name, weight)  # norms stay float32
    else:
        writer.add_tensor(name, gguf.quantize(weight, Q8_0), raw_dtype=Q8_0)


def _interleave_rope(weight: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Reorder Q/K rows: transformers rotates (i, i + d/2), llama.cpp (2i, 2i + 1)."""
    halves = weight.reshape(heads, 2, -1, weight.shape[1])
    return halves.transpose(0, 2, 1, 3).reshape(weight.shape)
