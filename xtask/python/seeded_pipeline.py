"""Write a diffusers folder of generated F16 weights: seeded_pipeline.py tiny|sd15 FOLDER.

`sd15` has Stable Diffusion 1.5's shapes. Nothing is trained, so both draw noise.
"""

import json
import math
import sys
import zlib
from pathlib import Path

import numpy as np

import diffusion_shapes
from diffusion_shapes import Config, Table

NOTICE = "The weights in this folder are generated from a seed and were never trained.\n"
MERGES = ["t h", "th e</w>", "r e", "re d</w>", "i r", "c ir", "l e</w>", "o n</w>"]
TEXT_KEYS = ["vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers"]
# The text encoder's sizes and heads, the UNet's widths, the VAE's widths, and the norms' groups.
SIZES = {
    "tiny": ([522, 48, 96, 2], 4, [32, 48, 64, 64], [16, 32, 48], 8),
    "sd15": ([49408, 768, 3072, 12], 12, [320, 640, 1280, 1280], [128, 256, 512, 512], 32),
}
SCHEDULER = {
    "_class_name": "DDIMScheduler",
    "num_train_timesteps": 1000,
    "beta_schedule": "scaled_linear",
    "beta_start": 0.00085,
    "beta_end": 0.012,
    "clip_sample": False,
    "set_alpha_to_one": False,
    "steps_offset": 1,
}
INDEX = {
    "_class_name": "StableDiffusionPipeline",
    "_generated_weights": True,
    "scheduler": ["diffusers", "DDIMScheduler"],
    "text_encoder": ["transformers", "CLIPTextModel"],
    "tokenizer": ["transformers", "CLIPTokenizer"],
    "unet": ["diffusers", "UNet2DConditionModel"],
    "vae": ["diffusers", "AutoencoderKL"],
}


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2))


def values(name: str, shape: tuple[int, ...]) -> bytes:
    """Uses the raw bit stream, the one part of numpy's generators that never changes."""
    bits = np.random.PCG64(zlib.crc32(name.encode())).random_raw(math.prod(shape))
    uniform = (bits >> 40).astype(np.float32) / 2**23 - 1
    if len(shape) > 1:
        scaled = uniform * math.sqrt(3 / math.prod(shape[1:]))
    else:
        scaled = uniform * 0.2 + (1 if name.endswith(".weight") else 0)
    return scaled.astype(np.float16).tobytes()


def write_part(folder: Path, stem: str, config: Config, table: Table) -> None:
    write_json(folder / "config.json", config)
    header: Config = {"__metadata__": {"format": "pt", "notice": NOTICE}}
    tensors, offset = sorted(table.items()), 0
    for name, shape in tensors:
        end = offset + 2 * math.prod(shape)
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / f"{stem}.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(values(name, shape) for name, shape in tensors)


def write_tokenizer(folder: Path) -> None:
    letters = [chr(code) for code in [*range(33, 127), *range(161, 173), *range(174, 324)]]
    tokens = letters + [f"{letter}</w>" for letter in letters]
    tokens += [merge.replace(" ", "") for merge in MERGES] + ["<|startoftext|>", "<|endoftext|>"]
    write_json(folder / "vocab.json", {token: index for index, token in enumerate(tokens)})
    write_json(folder / "tokenizer_config.json", {"model_max_length": 77})
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *MERGES, ""]))


def write_pipeline(size: str, folder: Path) -> None:
    text_sizes, text_heads, unet_widths, vae_widths, groups = SIZES[size]
    text: Config = dict(zip(TEXT_KEYS, text_sizes, strict=True))
    text |= {"model_type": "clip_text_model", "hidden_act": "quick_gelu"}
    text |= {"num_attention_heads": text_heads, "max_position_embeddings": 77}
    text |= {"bos_token_id": 520, "eos_token_id": 521}
    common: Config = {"layers_per_block": 2, "norm_num_groups": groups}
    unet = common | {
        "_class_name": "UNet2DConditionModel",
        "sample_size": 64,
        "block_out_channels": unet_widths,
        "attention_head_dim": 8,
        "cross_attention_dim": text["hidden_size"],
        "down_block_types": ["CrossAttnDownBlock2D"] * 3 + ["DownBlock2D"],
        "up_block_types": ["UpBlock2D"] + ["CrossAttnUpBlock2D"] * 3,
    }
    vae = common | {
        "_class_name": "AutoencoderKL",
        "block_out_channels": vae_widths,
        "down_block_types": ["DownEncoderBlock2D"] * len(vae_widths),
        "up_block_types": ["UpDecoderBlock2D"] * len(vae_widths),
    }
    write_json(folder / "model_index.json", INDEX)
    write_json(folder / "scheduler/scheduler_config.json", SCHEDULER)
    (folder / "README.md").write_text(NOTICE)
    write_tokenizer(folder / "tokenizer")
    write_part(folder / "text_encoder", "model", text, diffusion_shapes.text_encoder(text))
    write_part(folder / "unet", "diffusion_pytorch_model", unet, diffusion_shapes.unet(unet))
    write_part(folder / "vae", "diffusion_pytorch_model", vae, diffusion_shapes.vae(vae))


if __name__ == "__main__":
    write_pipeline(sys.argv[1], Path(sys.argv[2]))
