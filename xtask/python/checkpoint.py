"""Read a Hugging Face folder without torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


def read_json(path: Path) -> Any:  # noqa: ANN401
    return json.loads(path.read_text(encoding="utf-8"))


def read_tensors(folder: Path) -> Iterator[tuple[str, Floats]]:
    data = np.memmap(folder / "model.safetensors", dtype=np.uint8, mode="r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    table = json.loads(data[8:start].tobytes())
    table.pop("__metadata__", None)
    for name, entry in table.items():
        begin, end = entry["data_offsets"]
        raw = data[start + begin : start + end]
        if entry["dtype"] == "BF16":
            values = (raw.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
        else:
            values = raw.view({"F16": np.float16, "F32": np.float32}[entry["dtype"]])
        yield name, values.astype(np.float32).reshape(entry["shape"])
