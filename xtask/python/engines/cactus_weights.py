"""Writes a small Qwen model of generated weights as Cactus keeps one: a file a tensor."""

import random
import struct
import sys
from pathlib import Path

LAYERS, WIDTH, INNER, HEAD, VOCABULARY = 30, 64, 128, 64, 256
FLOAT16, ALIGNMENT, DATA_OFFSET = 1, 32, 96
LAYER_SHAPES = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (HEAD, WIDTH),
    "attn_v": (HEAD, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "attn_q_norm": (HEAD,),
    "attn_k_norm": (HEAD,),
    "input_norm": (WIDTH,),
    "post_attn_norm": (WIDTH,),
    "ffn_gate": (INNER, WIDTH),
    "ffn_up": (INNER, WIDTH),
    "ffn_down": (WIDTH, INNER),
}
CONFIG = {
    "model_type": "qwen",
    "precision": "FP16",
    "vocab_size": VOCABULARY,
    "num_layers": LAYERS,
    "hidden_dim": WIDTH,
    "ffn_intermediate_dim": INNER,
    "attention_heads": WIDTH // HEAD,
    "attention_kv_heads": 1,
    "attention_head_dim": HEAD,
    "tie_word_embeddings": "true",
}


def write_tensor(path: Path, shape: tuple[int, ...], row: bytes) -> None:
    count = shape[0] * (shape[1] if len(shape) == 2 else 1)
    data = (row * (2 * count // len(row) + 1))[: 2 * count]
    lengths = [*shape, 0, 0, 0][:4]
    header = struct.pack("<4sIII4Q", b"CACT", 0, ALIGNMENT, len(shape), *lengths)
    header += struct.pack("<IQQIIQ", FLOAT16, len(data), 0, 0, 0, shape[0])
    path.write_bytes(header.ljust(DATA_OFFSET, b"\0") + data)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    numbers = random.Random(1)
    noise = b"".join(struct.pack("<e", numbers.gauss(0, 0.02)) for _ in range(4099))
    shapes = {"token_embeddings": (VOCABULARY, WIDTH), "output_norm": (WIDTH,)}
    for layer in range(LAYERS):
        shapes |= {f"layer_{layer}_{name}": shape for name, shape in LAYER_SHAPES.items()}
    for name, shape in shapes.items():
        row = noise if len(shape) == 2 else struct.pack("<e", 1)
        write_tensor(folder / f"{name}.weights", shape, row)
    (folder / "config.txt").write_text("".join(f"{key}={own}\n" for key, own in CONFIG.items()))
    # Each printable character is the token of its own code. No two are merged.
    tokens = [chr(code) if 32 < code < 127 else f"<{code}>" for code in range(VOCABULARY)]
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n")
    (folder / "merges.txt").write_text("#version: 0.2\n<0> <1>\n")
    (folder / "tokenizer_config.txt").write_text("tokenizer_type=bpe\neos_token_id=2\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
