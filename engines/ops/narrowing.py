"""The cast that a lower precision puts in front of a kernel."""

import numpy as np

from engines.ir.copies import converted, copy_as
from engines.ir.dtypes import HALF_TYPES, NUMPY_TYPES, Array
from engines.ir.graph import Value
from engines.ir.halves import round_block
from engines.ir.op import op
from engines.ops.casts import Cast
from engines.ops.operands import require_choice
from engines.ops.quantization import limits_of


@op
class SaturatingCast(Cast):
    """Convert to a 16-bit float. A finite number beyond its range becomes its largest."""

    op_name = "Cast"
    opsets = range(0)

    def infer_dtype(self, x: Value) -> str:
        require_choice("to", self.to, sorted(HALF_TYPES))
        return self.to

    def compute(self, x: Array) -> Array:
        return converted(self._saturated(x.astype(np.float32, copy=False)), NUMPY_TYPES[self.to])

    def write(self, destination: Array, block: Array) -> None:
        """Store the result for a block of float32, in its own type or widened again."""
        block = self._saturated(block)
        if destination.dtype != block.dtype:
            copy_as(destination, block)
        elif self.to == "float16":
            round_block(destination, block)
        else:
            destination[...] = block.astype(NUMPY_TYPES[self.to])

    def _saturated(self, x: Array) -> Array:
        largest = limits_of(self.to)[1]
        if -largest <= x.min(initial=0) <= x.max(initial=0) <= largest:
            return x
        return np.where(np.isinf(x), x, x.clip(-largest, largest))
