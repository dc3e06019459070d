"""Ops that sort."""

from math import prod

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import UNKNOWN, Shape, ShapeError, normalize_axis
from engines.ops.operands import Operand, single_int, with_dim


@op
class TopK(Op):
    """The k greatest or least elements along an axis, and their positions. Ties go to the first."""

    unit = "scalar"
    lane_cycles = 4
    became_inputs = {"k": (1, "int64")}
    axis: int = -1
    largest: int = 1
    sorted: int = 1
    """Any order will do when this is 0, so the result is always sorted."""

    def infer_dtype(self, x: Value, k: Value) -> tuple[str, str]:
        return x.dtype, "int64"

    def infer_shape(self, x: Operand, k: Operand) -> Shape:
        axis, count = normalize_axis(self.axis, len(x.shape)), single_int(k, "k")
        dim = x.shape[axis]
        if count is not UNKNOWN and (count < 0 or (dim is not UNKNOWN and count > dim)):
            raise ShapeError(f"k must be between 0 and the axis's size of {dim}, not {count}")
        return with_dim(x.shape, axis, count)

    def compute(self, x: Array, k: Array) -> tuple[Array, Array]:
        count = self.infer_shape(x, k)[self.axis]
        keys = np.moveaxis(x, self.axis, -1)
        if self.largest:
            keys = -keys if x.dtype.kind == "f" else ~keys
        positions = np.moveaxis(_least_first(keys, count), -1, self.axis)
        return np.take_along_axis(x, positions, self.axis), positions


def _least_first(keys: Array, count: int) -> Array:
    """The start of a stable argsort of the last axis."""
    if count and keys.size:
        chosen = keys <= np.partition(keys, count - 1)[..., count - 1 : count]
        # Only a tie across the cut, or a NaN within it, needs everything sorted.
        if (np.count_nonzero(chosen, axis=-1) == count).all():
            positions = np.nonzero(chosen)[-1].reshape(*keys.shape[:-1], count)
            order = np.take_along_axis(keys, positions, -1).argsort(stable=True)
            return np.take_along_axis(positions, order, -1)
    return keys.argsort(stable=True)[..., :count]


@op
class Unique(Op):
    """The distinct elements or slices, where each first is, which each input is, and the counts."""

    unit = "scalar"
    sized_by_values = True
    lane_cycles = 16
    axis: int | None = None
    sorted: int = 1

    def infer_dtype(self, x: Value) -> tuple[str, ...]:
        return x.dtype, "int64", "int64", "int64"

    def infer_shape(self, x: Value) -> list[Shape]:
        shape = (prod(x.shape),) if self.axis is None else x.shape
        axis = normalize_axis(self.axis or 0, len(shape))
        return [with_dim(shape, axis, UNKNOWN), (UNKNOWN,), (shape[axis],), (UNKNOWN,)]

    def compute(self, x: Array) -> tuple[Array, ...]:
        keys = x
        if self.axis is not None:  # numpy compares slices of numbers, but not of strings
            keys = np.unique(x, return_inverse=True)[1].reshape(x.shape)
        _, first, inverse, counts = np.unique(keys, True, True, True, self.axis)
        if not self.sorted:
            order = first.argsort()
            first, inverse, counts = first[order], order.argsort()[inverse], counts[order]
        return x.take(first, self.axis), first, inverse.reshape(-1), counts
