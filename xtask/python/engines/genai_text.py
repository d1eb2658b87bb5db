"""Generate text with onnxruntime-genai: genai_text.py FOLDER [--no-prepacking] [--no-markers]."""

import json
import sys

import onnxruntime_genai as genai

import own_memory
from markers import Markers

TOKENS = 8

if __name__ == "__main__":
    markers = Markers()
    config = genai.Config(sys.argv[1])
    if "--no-prepacking" in sys.argv:
        options = {"session.disable_prepacking": "1"}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": options}}}))
    markers.send("phase load")
    model = genai.Model(config)
    prompt = genai.Tokenizer(model).encode("Once upon a time")
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=64)
    generator = genai.Generator(model, parameters)
    markers.send(f"phase prefill tokens={len(prompt)}")
    generator.append_tokens(prompt)
    markers.send("phase decode")
    for _ in range(TOKENS):
        markers.send("step tokens=1")
        generator.generate_next_token()
    print(f"own prefill tokens: {len(prompt)}")
    print(f"own decode tokens: {generator.token_count() - len(prompt)}")
    own_memory.print_heap("decode")
    markers.send("phase idle")
