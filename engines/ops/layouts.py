"""The copy that changes a tensor's layout."""

from engines.ir.dtypes import Array
from engines.ir.op import op
from engines.ops.movement import Move


@op
class TransData(Move):
    """Store a tensor in another layout. A layout sets sizes and costs, and leaves the values."""

    op_name = "Identity"
    opsets = range(0)

    def compute(self, data: Array) -> Array:
        return data
