"""The cast that a lower precision puts in front of a kernel."""

import ml_dtypes
import numpy as np

from engines.ir.dtypes import HALF_TYPES, NUMPY_TYPES, Array
from engines.ir.graph import Value
from engines.ir.halves import converted
from engines.ir.op import op
from engines.ops.casts import Cast
from engines.ops.operands import require_choice


@op
class SaturatingCast(Cast):
    """Convert to a 16-bit float. A finite number beyond its range becomes its largest."""

    op_name = "Cast"
    opsets = range(0)

    def infer_dtype(self, x: Value) -> str:
        require_choice("to", self.to, sorted(HALF_TYPES))
        return self.to

    def compute(self, x: Array) -> Array:
        x = x.astype(np.float32, copy=False)
        largest = float(ml_dtypes.finfo(NUMPY_TYPES[self.to]).max)
        if not -largest <= x.min(initial=0) <= x.max(initial=0) <= largest:
            x = np.where(np.isinf(x), x, x.clip(-largest, largest))
        return converted(x, NUMPY_TYPES[self.to])
