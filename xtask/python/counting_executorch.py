"""Export tiny models of generated numbers with ExecuTorch: a program, and a data file.

counting_executorch.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

from counting import counting


def linear(start: int) -> torch.export.ExportedProgram:
    layer = torch.nn.Linear(4, 8)
    for name, array in [("weight", counting(start, (8, 4))), ("bias", counting(start + 500, (8,)))]:
        setattr(layer, name, torch.nn.Parameter(torch.from_numpy(np.array(array))))
    return torch.export.export(layer.eval(), (torch.ones(1, 4),))


def write(folder: Path) -> None:
    # The first method keeps its weights in the constant segment; the second is a delegate, whose
    # weights are named data.
    methods = {"plain": linear(1000), "delegated": linear(2000)}
    partitioners = {"plain": [], "delegated": [XnnpackPartitioner()]}
    program = exir.to_edge_transform_and_lower(methods, partitioner=partitioners).to_executorch()
    (folder / "counting.pte").write_bytes(program.buffer)

    external = exir.ExecutorchBackendConfig(external_constants=True)
    program = exir.to_edge(linear(3000)).to_executorch(external)
    program.write_tensor_data_to_file(str(folder))
    (folder / "_default_external_constant.ptd").rename(folder / "counting.ptd")


if __name__ == "__main__":
    write(Path(sys.argv[1]))
