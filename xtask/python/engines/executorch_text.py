"""Generate text with ExecuTorch's LLM runner: executorch_text.py FOLDER [--time-prompt]."""

import sys

# These register the kernels that the exported program calls.
import executorch.extension.pybindings.portable_lib
import executorch.kernels.quantized  # noqa: F401
from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401
from executorch.extension.llm.runner import GenerationConfig, Stats, TextLLMRunner

import own_memory


def print_counts(stats: Stats) -> None:
    print(f"\nown prefill tokens: {stats.num_prompt_tokens}")
    print(f"own decode tokens: {stats.num_generated_tokens}")
    # No prompt fits its context that takes much longer than faultscope's sample of its large heap.
    if "--time-prompt" in sys.argv:
        prefill_ms = stats.prompt_eval_end_ms - stats.inference_start_ms
        print(f"own prefill steps_ns: {prefill_ms * 1_000_000}")
    decode_ms = stats.inference_end_ms - stats.prompt_eval_end_ms
    print(f"own decode steps_ns: {decode_ms * 1_000_000}")
    own_memory.print_heap("decode")


if __name__ == "__main__":
    runner = TextLLMRunner(f"{sys.argv[1]}/model.pte", f"{sys.argv[1]}/tokenizer.json")
    settings = GenerationConfig(max_new_tokens=120, temperature=0)
    more = " and the river ran on past the old mill" * 8 if "--time-prompt" in sys.argv else ""
    runner.generate("Once upon a time" + more, settings, stats_callback=print_counts)
