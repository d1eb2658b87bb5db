"""Convert Whisper to whisper.cpp's format: convert_whisper.py FOLDER OUTPUT."""

import struct
import sys
from pathlib import Path

import numpy as np

from checkpoint import Floats, read_json, read_tensors

MAGIC = 0x67676D6C
F32, F16 = 0, 1
SHAPE_KEYS = [
    "vocab_size",
    "max_source_positions",
    "d_model",
    "encoder_attention_heads",
    "encoder_layers",
    "max_target_positions",
    "d_model",
    "decoder_attention_heads",
    "decoder_layers",
    "num_mel_bins",
]
# Applied in order, so a longer name comes before any name that it contains.
RENAMES = {
    "model.": "",
    "layers.": "blocks.",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
}


def integers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def mel_filters(bands: int) -> Floats:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz (15 mels)."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))[:, None]
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.linspace(0, 8000, 201)
    slopes = np.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre))
    return np.asarray(np.maximum(slopes, 0) * 2 / (high - low), dtype=np.float32)


def vocabulary(folder: Path) -> list[bytes]:
    """Undo byte-level BPE's spelling, in which unprintable bytes become U+0100 onwards."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable}
    byte_of |= {chr(256 + index): byte for index, byte in enumerate(hidden)}
    ids = read_json(folder / "vocab.json")
    return [bytes(byte_of[letter] for letter in token) for token in sorted(ids, key=ids.get)]


def tensor_record(name: str, values: Floats) -> bytes:
    for old, new in RENAMES.items():
        name = name.replace(old, new)
    narrow = values.ndim > 1 and "positional" not in name
    if ".conv" in name and values.ndim == 1:
        values = values[:, None]
    head = integers(values.ndim, len(name), F16 if narrow else F32, *reversed(values.shape))
    return head + name.encode() + values.astype(np.float16 if narrow else np.float32).tobytes()


def convert(folder: Path, output: Path) -> None:
    config = read_json(folder / "config.json")
    filters = mel_filters(config["num_mel_bins"])
    tokens = vocabulary(folder)
    with output.open("wb") as file:
        file.write(integers(MAGIC, *(config[key] for key in SHAPE_KEYS), F16))
        file.write(integers(*filters.shape) + filters.tobytes())
        file.write(integers(len(tokens)))
        file.writelines(integers(len(token)) + token for token in tokens)
        file.writelines(tensor_record(name, values) for name, values in read_tensors(folder))


if __name__ == "__main__":
    convert(*map(Path, sys.argv[1:]))
