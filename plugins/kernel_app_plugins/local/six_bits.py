"""llama.cpp's Q6_K format, which the `gguf` package reads but cannot write.

A block of 256 weights has six bits for each, an eight-bit scale for each 16, and one float for those scales.
"""

import numpy as np
from numpy.typing import NDArray

BLOCK = 256


def quantized(rows: NDArray[np.float32]) -> NDArray[np.uint8]:
    """The bytes of each row, whose length must be a multiple of `BLOCK`."""
    groups = rows.reshape(-1, 16, 16)
    # A signed range has one more step below zero than above it, so the value of the greatest size is put there.
    wanted = _extreme(groups) / np.float32(-32)
    unit = (_extreme(wanted) / -128).astype("<f2")
    scales = _steps(wanted, unit.astype("f4"), 128)
    levels = _steps(groups, scales * unit.astype("f4")[:, None], 32)
    quarters = (levels + 32).view("u1").reshape(-1, 2, 4, 32)
    low, high = quarters & 15, quarters >> 4
    parts = (
        low[:, :, :2] | low[:, :, 2:] << 4,
        high[:, :, 0] | high[:, :, 1] << 2 | high[:, :, 2] << 4 | high[:, :, 3] << 6,
        scales.view("u1"),
        unit.view("u1"),
    )
    return np.hstack([part.reshape(len(groups), -1) for part in parts]).reshape(len(rows), -1)


def _extreme(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.take_along_axis(values, np.abs(values).argmax(-1)[..., None], -1)[..., 0]


def _steps(values: NDArray[np.float32], step: NDArray[np.float32], most: int) -> NDArray[np.int8]:
    inverse = np.divide(1, step, out=np.zeros_like(step), where=step != 0)
    steps: NDArray[np.int8] = np.rint(values * inverse[..., None]).clip(-most, most - 1).astype("i1")
    return steps
