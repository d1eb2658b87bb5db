"""Generate text with MNN's LLM engine: mnn_text.py FOLDER [--mmap]."""

import sys

import MNN.llm

import own_memory

if __name__ == "__main__":
    model = MNN.llm.create(f"{sys.argv[1]}/config.json")
    settings = {"max_new_tokens": 64, "thread_num": 2, "sampler_type": "greedy"}
    model.set_config(settings | {"use_mmap": "--mmap" in sys.argv, "tmp_path": "."})
    model.load()
    print(model.response("Tell me a long story." + " It has a river and an old mill." * 64))
    print(f"own decode tokens: {model.context.gen_seq_len}")
    print(f"own prefill steps_ns: {model.context.prefill_us * 1000}")
    print(f"own decode steps_ns: {model.context.decode_us * 1000}")
    own_memory.print_heap("decode")
    own_memory.print_mapped("decode", ".static")
