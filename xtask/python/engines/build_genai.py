"""Run onnxruntime-genai's model builder, with the same arguments."""

import runpy

# PyTorch needs conda's C++ library, and ONNX Runtime would load the system's older one first.
import torch  # noqa: F401

if __name__ == "__main__":
    runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__")
