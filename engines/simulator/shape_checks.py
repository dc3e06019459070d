"""The checks that the compile could not make, made once a run knows the sizes."""

from collections.abc import Hashable, Sequence

from engines.ir.constants import SMALL_BYTES, Literal
from engines.ir.dtypes import NUMPY_TYPES, Array, dtype_of
from engines.ir.graph import Value, may_decide_shapes
from engines.ir.inference import infer_types
from engines.ir.op import Op
from engines.ir.types import TensorType

_MOST_REMEMBERED = 4096


class ShapeChecker:
    """It remembers what has passed, because models repeat their layers and loops their bodies."""

    def __init__(self) -> None:
        self._passed: set[Hashable] = set()

    def check(self, op: Op, inputs: Sequence[Array | None], count: int) -> None:
        """Raises ShapeError."""
        key = (op, count, *map(_seen_by_rules, inputs))
        if key in self._passed:
            return
        literals = [None if array is None else Literal(array) for array in inputs]
        if all(literal is None or literal.type.dtype in NUMPY_TYPES for literal in literals):
            values = [
                Value(f"input {i}", c.type, None, c) if c else None for i, c in enumerate(literals)
            ]
            infer_types(op, values, count)
        if len(self._passed) == _MOST_REMEMBERED:
            self._passed.clear()
        self._passed.add(key)


def _seen_by_rules(array: Array | None) -> Hashable:
    if array is None:
        return None
    type = TensorType(dtype_of(array), array.shape)
    if not may_decide_shapes(type):
        return type
    if array.dtype.hasobject or array.nbytes > SMALL_BYTES:
        return object()  # Equal to nothing, so it is checked every time.
    return type, array.tobytes()
