"""Generate a mixture of experts that answers each byte with the next, by known routes.

letters_mixture.py OUTPUT

A byte's embedding is one at its own place, and the layers add next to nothing to it. So each
router sees the byte, and chooses the two experts that xtask/src/field/letters.rs expects.
"""

import sys

import gguf
import numpy as np

WIDTH = 256
EXPERT_WIDTH = 1024
LAYERS = 4
EXPERTS = 32
HEADS = 4
SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]


def add_settings(writer: gguf.GGUFWriter) -> None:
    writer.add_name("letters (generated weights)")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_context_length(256)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(EXPERT_WIDTH)
    writer.add_block_count(LAYERS)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(2)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([f"<0x{byte:02X}>" for byte in range(WIDTH)] + SPECIAL_TOKENS)
    kinds = [gguf.TokenType.BYTE] * WIDTH + [gguf.TokenType.CONTROL] * len(SPECIAL_TOKENS)
    writer.add_token_types(kinds)
    writer.add_unk_token_id(WIDTH)
    writer.add_bos_token_id(WIDTH + 1)
    writer.add_eos_token_id(WIDTH + 2)
    writer.add_add_bos_token(False)
    writer.add_add_space_prefix(False)


def add_noise(writer: gguf.GGUFWriter, name: str, *shape: int) -> None:
    values = np.random.default_rng(0).standard_normal(shape, np.float32) / 1000
    kind = gguf.GGMLQuantizationType.Q8_0
    writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)


def add_layer(writer: gguf.GGUFWriter, layer: int) -> None:
    for name in ["attn_norm", "ffn_norm"]:
        writer.add_tensor(f"blk.{layer}.{name}.weight", np.ones(WIDTH, np.float32))
    for name in ["attn_q", "attn_k", "attn_v", "attn_output"]:
        add_noise(writer, f"blk.{layer}.{name}", WIDTH, WIDTH)
    router, places = np.zeros((EXPERTS, WIDTH), np.float32), np.arange(WIDTH)
    for offset in [0, 7]:
        router[(places + 3 * layer + offset) % EXPERTS, places] = 1
    writer.add_tensor(f"blk.{layer}.ffn_gate_inp.weight", router)
    add_noise(writer, f"blk.{layer}.ffn_gate_exps", EXPERTS, EXPERT_WIDTH, WIDTH)
    add_noise(writer, f"blk.{layer}.ffn_up_exps", EXPERTS, EXPERT_WIDTH, WIDTH)
    add_noise(writer, f"blk.{layer}.ffn_down_exps", EXPERTS, WIDTH, EXPERT_WIDTH)


def generate(output: str) -> None:
    writer = gguf.GGUFWriter(output, "llama")
    add_settings(writer)
    tokens = WIDTH + len(SPECIAL_TOKENS)
    writer.add_tensor("token_embd.weight", np.eye(tokens, WIDTH, dtype=np.float32))
    for layer in range(LAYERS):
        add_layer(writer, layer)
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    writer.add_tensor("output.weight", np.eye(tokens, WIDTH, -1, dtype=np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    generate(sys.argv[1])
