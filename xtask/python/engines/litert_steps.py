"""Run a language model's decode signature with LiteRT, on zeros: litert_steps.py FOLDER [--cache]."""

import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.options import CpuOptions, Options

import own_memory

PASSES = 8
CACHE = "litert_weight_cache.bin"

if __name__ == "__main__":
    is_first_start = not Path(CACHE).exists()
    on_cpu = CpuOptions(xnnpack_weight_cache_path=CACHE if "--cache" in sys.argv else "")
    path = next(Path(sys.argv[1]).glob("*.tflite"))
    model = CompiledModel.from_file(str(path), options=Options(cpu_options=on_cpu))
    signature = model.get_signature_index("decode")
    inputs, outputs = model.create_input_buffers(signature), model.create_output_buffers(signature)
    for buffer in inputs:
        details = buffer.get_tensor_details()
        buffer.write(np.zeros(details["shape"], details["dtype"]))
    for _ in range(PASSES):
        model.run_by_index(signature, inputs, outputs)
    print(f"own compute steps: {PASSES}")
    own_memory.print_heap("compute")
    if not is_first_start:
        own_memory.print_mapped("compute", CACHE)
