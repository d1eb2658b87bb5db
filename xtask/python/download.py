"""Download a model from huggingface.co: download.py REPOSITORY FOLDER."""

import sys

from huggingface_hub import snapshot_download

if __name__ == "__main__":
    repository, folder = sys.argv[1:]
    snapshot_download(
        repository, local_dir=folder, allow_patterns=["*.json", "merges.txt", "model.safetensors"]
    )
