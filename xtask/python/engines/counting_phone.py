"""Write generated numbers as PyTorch, LiteRT-LM and XNNPACK do: counting_phone.py TFLITE FOLDER."""

import sys
from pathlib import Path

import litert_lm_builder as bundles
import torch
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.options import CpuOptions, Options


def save_with_pytorch(path: Path) -> None:
    weight = torch.arange(1000, 1032, dtype=torch.float32).reshape(4, 8)
    indices = torch.arange(2000, 2008).reshape(4, 2)
    torch.save({"layers.0.weight": weight, "indices": indices, "tied": weight}, path)


def bundle(model: str, path: Path) -> None:
    builder = bundles.LitertLmFileBuilder()
    builder.add_tflite_model(model, bundles.TfLiteModelType.PREFILL_DECODE)
    with path.open("wb") as output:
        builder.build(output)


def pack(model: str, path: Path) -> None:
    path.unlink(missing_ok=True)
    on_cpu = CpuOptions(xnnpack_weight_cache_path=str(path))
    CompiledModel.from_file(model, options=Options(cpu_options=on_cpu)).close()


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    save_with_pytorch(folder / "counting.pt")
    bundle(sys.argv[1], folder / "counting.litertlm")
    pack(sys.argv[1], folder / "counting.xnnpack_cache")
