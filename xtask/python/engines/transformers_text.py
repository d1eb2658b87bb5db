"""Generate text with transformers: transformers_text.py FOLDER DTYPE [--no-markers] [--long]."""

import sys

import torch
from transformers import AutoTokenizer, LlamaForCausalLM

from markers import Markers

PROMPT = "Once upon a time" * (64 if "--long" in sys.argv else 1)
TOKENS = 99 if "--long" in sys.argv else 8

if __name__ == "__main__":
    folder, dtype = sys.argv[1:3]
    markers = Markers()
    tokens = AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt").input_ids
    markers.send("phase load")
    model = LlamaForCausalLM.from_pretrained(folder, dtype=dtype)
    with torch.inference_mode():
        markers.send(f"phase prefill tokens={tokens.numel()}")
        output = model(tokens)
        markers.send("phase decode")
        for _ in range(TOKENS):
            markers.send("step tokens=1")
            chosen = output.logits[:, -1:].argmax(-1)
            output = model(chosen, past_key_values=output.past_key_values)
    markers.send("phase idle")
    print(f"passes: {1 + TOKENS}")
    is_converted = model.dtype != torch.bfloat16
    print(f"file bytes converted: {2 * model.num_parameters() if is_converted else 0}")
