"""Write one ONNX model of generated numbers three ways: inline, with one data file, and with many.

counting_onnx.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from counting import counting


def output(name: str, kind: int, shape: list[int]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, shape)


def branch(name: str, start: int) -> onnx.GraphProto:
    weight = numpy_helper.from_array(counting(start, (512,)), f"{name}.weight")
    node = helper.make_node("Identity", [weight.name], [name])
    return helper.make_graph([node], name, [], [output(name, TensorProto.FLOAT, [512])], [weight])


def model() -> onnx.ModelProto:
    initializers = [
        numpy_helper.from_array(counting(1000, (512, 512)), "layers.0.weight"),
        numpy_helper.from_array(counting(2000, (4, 2), np.int64), "layers.1.indices"),
        # Stored as float_data, not raw_data.
        helper.make_tensor("bias", TensorProto.FLOAT, [512], counting(3000, (512,)).tolist()),
    ]
    constant = numpy_helper.from_array(counting(4000, (512,)))
    branches = {"then_branch": branch("then", 5000), "else_branch": branch("else", 6000)}
    nodes = [
        helper.make_node("Constant", [], ["scale"], value=constant),
        helper.make_node("If", ["flag"], ["chosen"], **branches),
        helper.make_node("MatMul", ["chosen", "layers.0.weight"], ["product"]),
        helper.make_node("Sum", ["product", "scale", "bias"], ["result"]),
    ]
    inputs = [output("flag", TensorProto.BOOL, [])]
    outputs = [output("result", TensorProto.FLOAT, [512])]
    return helper.make_model(helper.make_graph(nodes, "generated", inputs, outputs, initializers))


def write(folder: Path) -> None:
    folder.mkdir()
    onnx.save(model(), folder / "inline.onnx")
    onnx.save(model(), folder / "joined.onnx", save_as_external_data=True, location="weights")
    onnx.save(
        model(), folder / "apart.onnx", save_as_external_data=True, all_tensors_to_one_file=False
    )
    for path in folder.glob("*.onnx"):
        onnx.checker.check_model(path)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
