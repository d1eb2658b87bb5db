"""Embed made-up tokens with ONNX Runtime.

onnx_embed.py MODEL [--no-prepacking] [--no-markers] [--long]
"""

import sys

import numpy as np
import onnxruntime

from markers import Markers

PASSES, TOKENS = (100, 256) if "--long" in sys.argv else (8, 32)

if __name__ == "__main__":
    markers = Markers()
    options = onnxruntime.SessionOptions()
    if "--no-prepacking" in sys.argv:
        options.add_session_config_entry("session.disable_prepacking", "1")
    markers.send("phase load")
    session = onnxruntime.InferenceSession(sys.argv[1], options)
    inputs = {
        "input_ids": np.arange(1000, 1000 + TOKENS, dtype=np.int64)[None],
        "attention_mask": np.ones((1, TOKENS), np.int64),
        "token_type_ids": np.zeros((1, TOKENS), np.int64),
    }
    markers.send("phase embed")
    for _ in range(PASSES):
        markers.send(f"step tokens={TOKENS}")
        session.run(None, inputs)
    markers.send("phase idle")
    print(f"passes: {PASSES}")
