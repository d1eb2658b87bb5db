"""Write generated tensors of each type, beside what the gguf package decodes them to.

seeded_types.py OUTPUT
"""

import sys

import gguf
import numpy as np

from gguf_output import finish

ROWS, COLUMNS = 16, 512
# Where each quantized block keeps F16 scales, which random bytes could make infinite.
SCALE_OFFSETS = {"Q8_0": [0], "Q5_0": [0], "Q4_0": [0], "Q4_K": [0, 2], "Q6_K": [208]}


def write(output: str) -> None:
    random = np.random.default_rng(0)
    writer = gguf.GGUFWriter(output, "generated")
    for name in ["F32", "F16", "BF16", *SCALE_OFFSETS]:
        kind = gguf.GGMLQuantizationType[name]
        if name in SCALE_OFFSETS:
            block_values, block_bytes = gguf.GGML_QUANT_SIZES[kind]
            count = ROWS * COLUMNS // block_values
            blocks = random.integers(0, 256, (count, block_bytes), dtype=np.uint8)
            for at in SCALE_OFFSETS[name]:
                scales = random.normal(size=(count, 1)).astype(np.float16)
                blocks[:, at : at + 2] = scales.view(np.uint8)
            encoded = blocks.reshape(ROWS, -1)
        else:
            encoded = gguf.quantize(random.normal(size=(ROWS, COLUMNS)).astype(np.float32), kind)
        writer.add_tensor(f"{name}.encoded", encoded, raw_dtype=kind)
        writer.add_tensor(f"{name}.decoded", gguf.dequantize(encoded, kind))
    finish(writer)


if __name__ == "__main__":
    write(sys.argv[1])
