"""Generated weights that a test can work out again: each array counts up from its own start."""

import math

import numpy as np
from numpy.typing import DTypeLike, NDArray


def counting(
    start: int, shape: tuple[int, ...], dtype: DTypeLike = np.float32
) -> NDArray[np.generic]:
    return np.arange(start, start + math.prod(shape)).astype(dtype).reshape(shape)
