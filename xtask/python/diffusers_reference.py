"""Draw with diffusers what the loader's test draws: diffusers_reference.py FOLDER OUTPUT."""

import math
import sys
from collections.abc import Iterator

import torch
from diffusers import StableDiffusionPipeline

# The same as in profiler/workloads/tests/loader/image.rs.
PROMPT = "The RED circle's on  2 caf\u00e9s!"
SIZE, STEPS, SEED = 64, 4, 7


def uniforms(state: int) -> Iterator[float]:
    """The loader's SplitMix64, in (0, 1]."""
    while True:
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        mixed = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB % 2**64
        yield (((mixed ^ mixed >> 31) >> 11) + 1) / 2**53


def first_noise(side: int) -> torch.Tensor:
    stream = uniforms(SEED)
    values = [
        math.sqrt(-2 * math.log(next(stream))) * math.cos(math.tau * next(stream))
        for _ in range(side * side * 4)
    ]
    return torch.tensor(values).reshape(1, side, side, 4).permute(0, 3, 1, 2)


def draw(folder: str, output: str) -> None:
    pipeline = StableDiffusionPipeline.from_pretrained(
        folder, safety_checker=None, feature_extractor=None, requires_safety_checker=False
    ).to(torch.float32)
    for part in [pipeline.text_encoder, pipeline.unet, pipeline.vae]:
        print(type(part).__name__, part.num_parameters(), "parameters")
    latents = first_noise(SIZE // pipeline.vae_scale_factor)
    result = pipeline(PROMPT, height=SIZE, width=SIZE, num_inference_steps=STEPS, latents=latents)
    result.images[0].save(output)


if __name__ == "__main__":
    draw(*sys.argv[1:])
