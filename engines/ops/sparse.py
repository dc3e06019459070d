"""ONNX's sparse constants."""

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.op import Op, op
from engines.ir.types import Shape


@op
class Densify(Op):
    """The recipe of a sparse constant: values at flat positions, or at rows of coordinates."""

    op_name = "npuforge::Densify"
    unit = "move"
    shape: Shape

    def compute(self, values: Array, indices: Array) -> Array:
        dense = np.zeros(self.shape, values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
        return dense
