"""Write one LiteRT model of generated numbers two ways: buffers inline, and after the flatbuffer.

counting_tflite.py FOLDER
"""

import sys
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from counting import counting

WEIGHTS = {
    "layers.0.weight": counting(1000, (64, 32)),
    "layers.0.bias": counting(2000, (64,)),
    "indices": counting(3000, (4, 2), np.int64),
}
TYPES = {"float32": schema.TensorType.FLOAT32, "int64": schema.TensorType.INT64}
# Past the end of the flatbuffer, and wide enough apart for any of the weights.
STRIDE = 16384


def model(buffers: list[schema.BufferT]) -> bytes:
    tensors = [
        schema.TensorT(name=name, shape=list(array.shape), type=TYPES[array.dtype.name], buffer=at)
        for at, (name, array) in enumerate(WEIGHTS.items(), start=1)
    ]
    tensors += [
        schema.TensorT(name="input", shape=[1, 32]),
        schema.TensorT(name="output", shape=[1, 64]),
        schema.TensorT(name="tied", shape=[64, 32], buffer=1),
    ]
    operator = schema.OperatorT(
        inputs=[3, 0, 1],
        outputs=[4],
        builtinOptionsType=schema.BuiltinOptions.FullyConnectedOptions,
        builtinOptions=schema.FullyConnectedOptionsT(),
    )
    code = schema.BuiltinOperator.FULLY_CONNECTED
    root = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)],
        subgraphs=[
            schema.SubGraphT(tensors=tensors, inputs=[3], outputs=[4], operators=[operator])
        ],
        buffers=[schema.BufferT(), *buffers],
    )
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def check(path: Path) -> None:
    """Have LiteRT itself confirm that the file holds the weights."""
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    for index, array in enumerate(WEIGHTS.values()):
        np.testing.assert_array_equal(interpreter.get_tensor(index), array)


def write(folder: Path) -> None:
    folder.mkdir()
    contents = [array.tobytes() for array in WEIGHTS.values()]
    inline = [schema.BufferT(data=np.frombuffer(data, np.uint8)) for data in contents]
    (folder / "inline.tflite").write_bytes(model(inline))
    after = [
        schema.BufferT(offset=at * STRIDE, size=len(data))
        for at, data in enumerate(contents, start=1)
    ]
    parts = [part.ljust(STRIDE, b"\0") for part in [model(after), *contents]]
    (folder / "after.tflite").write_bytes(b"".join(parts))
    for path in folder.iterdir():
        check(path)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
