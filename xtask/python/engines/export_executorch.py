"""Export a Llama-like model with ExecuTorch's own tool: export_executorch.py SOURCE FOLDER."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file

# Parts of transformers' names, and what ExecuTorch's Llama calls them.
RENAMED = {
    "model.": "",
    "embed_tokens": "tok_embeddings",
    "self_attn.q_proj": "attention.wq",
    "self_attn.k_proj": "attention.wk",
    "self_attn.v_proj": "attention.wv",
    "self_attn.o_proj": "attention.wo",
    "mlp.gate_proj": "feed_forward.w1",
    "mlp.down_proj": "feed_forward.w2",
    "mlp.up_proj": "feed_forward.w3",
    "input_layernorm": "attention_norm",
    "post_attention_layernorm": "ffn_norm",
}


def renamed(name: str) -> str:
    for old, new in RENAMED.items():
        name = name.replace(old, new)
    return name


def write_checkpoint(source: Path, scratch: Path) -> None:
    weights = load_file(source / "model.safetensors")
    weights = {renamed(name): tensor.float() for name, tensor in weights.items()}
    weights["output.weight"] = weights["tok_embeddings.weight"]
    torch.save(weights, scratch / "checkpoint.pth")
    config = json.loads((source / "config.json").read_text())
    shape = {
        "dim": config["hidden_size"],
        "hidden_dim": config["intermediate_size"],
        "n_heads": config["num_attention_heads"],
        "n_kv_heads": config["num_key_value_heads"],
        "n_layers": config["num_hidden_layers"],
        "norm_eps": config["rms_norm_eps"],
        "rope_theta": config["rope_theta"],
        "vocab_size": config["vocab_size"],
        "use_hf_rope": True,
    }
    (scratch / "shape.json").write_text(json.dumps(shape))


def export(source: Path, folder: Path) -> None:
    folder.mkdir()
    shutil.copy(source / "tokenizer.json", folder)
    with tempfile.TemporaryDirectory() as scratch:
        write_checkpoint(source, Path(scratch))
        settings = [
            "base.checkpoint=checkpoint.pth",
            "base.params=shape.json",
            "model.use_kv_cache=True",
            "model.use_sdpa_with_kv_cache=True",
            "backend.xnnpack.enabled=True",
            "backend.xnnpack.extended_ops=True",
            f"export.output_name={folder.resolve() / 'model.pte'}",
        ]
        tool = [sys.executable, "-m", "executorch.extension.llm.export.export_llm"]
        subprocess.run([*tool, *settings], cwd=scratch, check=True)


if __name__ == "__main__":
    export(Path(sys.argv[1]), Path(sys.argv[2]))
