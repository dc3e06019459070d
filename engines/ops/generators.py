"""Ops that make a tensor from a shape or a few numbers."""

import math

import numpy as np

from engines.ir import types
from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, TensorAttribute, op, widen
from engines.ir.types import UNKNOWN, ShapeError
from engines.ops.movement import Move
from engines.ops.operands import Operand, require_rank, require_single, sizes


class Measure(Move):
    """An op that reads its input's shape, and none of its elements."""

    type_only_inputs = (0,)

    def infer_dtype(self, data: Value) -> str:
        return "int64"


@op
class Shape(Measure):
    """The dimensions from `start` up to `end`."""

    start: int = 0
    end: int | None = None

    def infer_shape(self, data: Value) -> types.Shape:
        return (len(self.listed_sizes(data.shape)),)

    def infer_unranked(self, data: Value) -> types.Shape:
        return (UNKNOWN,)

    def listed_sizes(self, shape: types.Shape) -> types.Shape:
        return shape[self.start : self.end]

    def compute(self, data: Array) -> Array:
        return np.array(self.listed_sizes(data.shape), np.int64)


@op
class Size(Measure):
    """The number of elements."""

    def infer_shape(self, data: Value) -> types.Shape:
        return ()

    infer_unranked = infer_shape

    def compute(self, data: Array) -> Array:
        return np.array(data.size, np.int64)


@op
class ConstantOfShape(Move):
    """Fill a shape with one value: by default, a float32 zero."""

    value: TensorAttribute | None = None

    def infer_dtype(self, shape: Value) -> str:
        if self.value and math.prod(self.value.shape) != 1:
            raise ShapeError(f"value must have one element, not the shape {list(self.value.shape)}")
        if self.value and self.value.dtype == "string":
            raise ShapeError("value cannot be a string")
        return self.value.dtype if self.value else "float32"

    def infer_shape(self, shape: Operand) -> types.Shape:
        return sizes(shape, "the shape")

    def compute(self, shape: Array) -> Array:
        fill = self.value.array.reshape(()) if self.value else np.float32(0)
        return np.broadcast_to(fill, self.infer_shape(shape))


@op
class Range(Op):
    """Count from `start` up to `limit`, in steps of `delta`."""

    lane_cycles = 2
    ignored_attributes = ("stash_type",)

    def infer_shape(self, start: Value, limit: Value, delta: Value) -> types.Shape:
        bounds = start, limit, delta
        for bound in bounds:
            require_single(bound, "each of start, limit and delta")
        if not all(bound.known for bound in bounds):
            return (UNKNOWN,)
        return (self._count(*(widen(bound.array()) for bound in bounds)),)

    def compute(self, start: Array, limit: Array, delta: Array) -> Array:
        steps = np.arange(self._count(start, limit, delta))
        return np.asarray(steps * delta.item() + start.item())

    @staticmethod
    def _count(start: Array, limit: Array, delta: Array) -> int:
        span, step = limit.item() - start.item(), delta.item()
        if step == 0 or not math.isfinite(span / step):
            raise ShapeError(f"steps of {step} never lead from {start.item()} to {limit.item()}")
        return max(int(-(-span // step)) if isinstance(step, int) else math.ceil(span / step), 0)


@op
class EyeLike(Move):
    """A matrix of the input's shape, with ones on diagonal `k`."""

    type_only_inputs = (0,)
    dtype: str | None = None
    k: int = 0

    def infer_dtype(self, like: Value) -> str:
        return self.dtype or like.dtype

    def infer_shape(self, like: Operand) -> types.Shape:
        require_rank(like, "the input", 2, 2)
        return like.shape

    def compute(self, like: Array) -> Array:
        rows, columns = self.infer_shape(like)
        return np.eye(rows, columns, self.k, np.uint8)
