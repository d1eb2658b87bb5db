"""Save all-MiniLM-L6-v2 as published, and with external data: fetch_minilm.py FOLDER."""

import shutil
import sys
from pathlib import Path

import onnx
from huggingface_hub import hf_hub_download

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir()
    published = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    shutil.copyfile(published, folder / "whole.onnx")
    onnx.save(
        onnx.load(folder / "whole.onnx"),
        folder / "external.onnx",
        save_as_external_data=True,
        location="external.onnx.data",
    )
