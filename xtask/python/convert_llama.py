"""Convert SmolLM2, SmolVLM's text model or Granite's mixture of experts to an F16 GGUF.

convert_llama.py FOLDER OUTPUT
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from checkpoint import Floats, read_json, read_tensors
from gguf_output import finish


def add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_granite_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_expert_count(config["num_local_experts"])
    writer.add_expert_used_count(config["num_experts_per_tok"])
    writer.add_attention_scale(config["attention_multiplier"])
    writer.add_embedding_scale(config["embedding_multiplier"])
    writer.add_residual_scale(config["residual_multiplier"])
    writer.add_logit_scale(config["logits_scaling"])


def add_tokenizer(writer: gguf.GGUFWriter, folder: Path, splitter: str) -> None:
    tokenizer = read_json(folder / "tokenizer.json")
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    tokens = {index: text for text, index in tokenizer["model"]["vocab"].items()} | added
    ids = range(len(tokens))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list([tokens[index] for index in ids])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if index in added else gguf.TokenType.NORMAL for index in ids]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)
    writer.add_add_bos_token(False)


def interleave_halves(weight: Floats, heads: int) -> Floats:
    """Transformers rotates row i of a head with row i + half; ggml rotates neighbours."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def text_tensors(folder: Path) -> Iterator[tuple[str, Floats]]:
    """Granite keeps each expert's gate and up rows in one tensor; ggml wants one for each."""
    for name, values in read_tensors(folder):
        if name.endswith(".block_sparse_moe.input_linear.weight"):
            layer = name.split(".")[2]
            for part, half in zip(["gate", "up"], np.split(values, 2, axis=1), strict=True):
                yield f"blk.{layer}.ffn_{part}_exps.weight", half
        elif not name.startswith(("model.vision_model.", "model.connector.")):
            yield name.replace("text_model.", ""), values


def convert(folder: Path, output: Path) -> None:
    config = read_json(folder / "config.json")
    config = config.get("text_config", config)
    is_granite = config["model_type"] == "granitemoe"
    architecture = gguf.MODEL_ARCH.GRANITE_MOE if is_granite else gguf.MODEL_ARCH.LLAMA
    writer = gguf.GGUFWriter(output, gguf.MODEL_ARCH_NAMES[architecture])
    writer.add_name(folder.name)
    add_shape(writer, config)
    if is_granite:
        add_granite_shape(writer, config)
    add_tokenizer(writer, folder, "refact" if is_granite else "smollm")
    names = gguf.get_tensor_name_map(architecture, config["num_hidden_layers"])
    for source, values in text_tensors(folder):
        name = names.get_name(source, try_suffixes=[".weight"])
        if ".attn_q." in name:
            values = interleave_halves(values, config["num_attention_heads"])
        elif ".attn_k." in name:
            values = interleave_halves(values, config["num_key_value_heads"])
        is_exact = values.ndim == 1 or ".ffn_gate_inp." in name
        writer.add_tensor(name, values if is_exact else values.astype(np.float16))
    finish(writer)


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
