"""Convert SmolVLM's vision encoder for llama.cpp: convert_mmproj.py FOLDER OUTPUT [LAYERS].

With LAYERS it runs only that many, and so is quick but sees nothing.
"""

import sys
from pathlib import Path

import gguf
import numpy as np

from checkpoint import read_json, read_tensors
from gguf_output import finish


def convert(folder: Path, output: Path, layers: int | None) -> None:
    config = read_json(folder / "config.json")
    vision = config["vision_config"]
    preprocessor = read_json(folder / "preprocessor_config.json")
    writer = gguf.GGUFWriter(output, "clip")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type("idefics3")
    writer.add_vision_projection_dim(config["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(config["scale_factor"])
    writer.add_vision_image_size(vision["image_size"])
    # The published size of 2048 cuts a picture into up to 17 tiles, too slow for a test.
    writer.add_vision_preproc_image_size(vision["image_size"])
    writer.add_vision_patch_size(vision["patch_size"])
    writer.add_vision_embedding_length(vision["hidden_size"])
    writer.add_vision_feed_forward_length(vision["intermediate_size"])
    writer.add_vision_block_count(layers or vision["num_hidden_layers"])
    writer.add_vision_head_count(vision["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(vision["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean(preprocessor["image_mean"])
    writer.add_vision_image_std(preprocessor["image_std"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, vision["num_hidden_layers"])
    for source, values in read_tensors(folder):
        if source.startswith(("model.vision_model.", "model.connector.")):
            name = names.get_name(source, try_suffixes=[".weight", ".bias"])
            if layers and name.startswith("v.blk.") and int(name.split(".")[2]) >= layers:
                continue
            narrow = values.ndim == 2 and ".embeddings." not in source
            writer.add_tensor(name, values.astype(np.float16) if narrow else values)
    finish(writer)


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]) if sys.argv[3:] else None)
