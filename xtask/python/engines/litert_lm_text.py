"""Generate text with LiteRT-LM: litert_lm_text.py FOLDER [--no-cache]."""

import sys
from importlib.metadata import version
from pathlib import Path

import litert_lm

import own_memory

if __name__ == "__main__":
    path, cache = f"{sys.argv[1]}/model.litertlm", ":nocache" if "--no-cache" in sys.argv else None
    is_first_start = not any(Path(sys.argv[1]).glob("*.xnnpack_cache"))
    with (
        litert_lm.Engine(path, cache_dir=cache, enable_benchmark=True) as engine,
        engine.create_session(max_output_tokens=90) as session,
    ):
        session.run_prefill(["Once upon a time"])
        print(session.run_decode().texts)
        own = session.get_benchmark_info()
        # Releases after 0.18 export no function that runs once a token.
        if version("litert-lm-api").startswith("0.18."):
            print(f"own decode tokens: {own.last_decode_token_count}")
        prefill_seconds = own.last_prefill_token_count / own.last_prefill_tokens_per_second
        decode_seconds = own.last_decode_token_count / own.last_decode_tokens_per_second
        print(f"own prefill steps_ns: {prefill_seconds * 1e9:.0f}")
        print(f"own decode steps_ns: {decode_seconds * 1e9:.0f}")
        own_memory.print_heap("decode")
        if not is_first_start:
            own_memory.print_mapped("decode", ".xnnpack_cache")
