"""Reductions and running totals along axes."""

from collections.abc import Sequence
from math import prod
from typing import ClassVar

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import UNKNOWN, Shape, ShapeError, TensorType, normalize_axis, same_dim
from engines.ops.elementwise import divide
from engines.ops.operands import Operand, ints, is_known, require_rank, single_int

Axes = tuple[int, ...]

_MAX_BLAS_ROW = 4096
"""BLAS sums short rows several times faster. Long ones need numpy's pairwise sum for accuracy."""


def _reduced_shape(shape: Shape, axes: Axes, keepdims: int) -> Shape:
    if keepdims:
        return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape))
    return tuple(dim for axis, dim in enumerate(shape) if axis not in axes)


class Reduce(Op):
    """Combine the elements along some axes: by default, along all."""

    became_inputs = {"axes": (1, "int64")}
    keepdims: int = 1
    noop_with_empty_axes: int = 0

    def reduced_axes(self, rank: int, axes: Operand | None) -> Axes:
        """In order, and counted from the front. The axes must be known."""
        listed = () if axes is None else ints(axes)
        if not listed and not self.noop_with_empty_axes:
            return tuple(range(rank))
        return tuple(sorted({normalize_axis(axis, rank) for axis in listed}))

    def infer_shape(self, data: Value, axes: Value | None = None) -> Shape:
        if axes is None or is_known(axes) or (axes.type.static and axes.type.size == 0):
            return _reduced_shape(data.shape, self.reduced_axes(data.rank, axes), self.keepdims)
        if self.keepdims:
            return tuple(1 if dim is not UNKNOWN and dim == 1 else UNKNOWN for dim in data.shape)
        if axes.type.size > data.rank:
            raise ShapeError(f"{data} does not have {axes.type.size} axes to reduce")
        return (UNKNOWN,) * (data.rank - axes.type.size)

    def compute(self, data: Array, axes: Array | None = None) -> Array:
        reduced = self.reduced_axes(data.ndim, axes)
        result = np.asarray(self.reduce(np.asarray(data), reduced))
        return result.reshape(_reduced_shape(data.shape, reduced, self.keepdims))

    def reduce(self, data: Array, axes: Axes) -> Array:
        """The result, with or without the reduced dimensions."""
        raise TypeError(f"{self.op_name} has no kernel of its own")


def _total(data: Array, axes: Axes) -> Array:
    kept = data.ndim - len(axes)
    length = prod(data.shape[kept:])
    if data.dtype.kind == "f" and axes and axes[0] == kept and 1 < length <= _MAX_BLAS_ROW:
        return np.asarray(data.reshape(*data.shape[:kept], length) @ np.ones(length, data.dtype))
    return np.asarray(np.add.reduce(data, axes))


def _extremes(dtype: np.dtype[np.generic]) -> tuple[float, float]:
    if dtype.kind in "iu":
        limits = np.iinfo(dtype.name)
        return limits.min, limits.max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


@op
class ReduceSum(Reduce):
    """The sum."""

    def reduce(self, data: Array, axes: Axes) -> Array:
        return _total(data, axes)


@op
class ReduceMean(Reduce):
    """The mean, which for integers rounds toward zero."""

    def reduce(self, data: Array, axes: Axes) -> Array:
        total = _total(data, axes)
        count = prod(data.shape[axis] for axis in axes)
        return divide(total, np.array(max(count, 1), total.dtype))


@op
class ReduceProd(Reduce):
    """The product."""

    def reduce(self, data: Array, axes: Axes) -> Array:
        return np.asarray(np.multiply.reduce(data, axes))


@op
class ReduceMax(Reduce):
    """The greatest element; of none, the type's least value."""

    any_type = True

    def reduce(self, data: Array, axes: Axes) -> Array:
        return np.asarray(data.max(axes, initial=_extremes(data.dtype)[0]))


@op
class ReduceMin(Reduce):
    """The least element; of none, the type's greatest value."""

    any_type = True

    def reduce(self, data: Array, axes: Axes) -> Array:
        return np.asarray(data.min(axes, initial=_extremes(data.dtype)[1]))


@op
class ReduceL1(Reduce):
    """The sum of absolute values."""

    lane_cycles = 2

    def reduce(self, data: Array, axes: Axes) -> Array:
        return _total(np.abs(data), axes)


@op
class ReduceSumSquare(Reduce):
    """The sum of squares."""

    lane_cycles = 2

    def reduce(self, data: Array, axes: Axes) -> Array:
        return _total(data * data, axes)


@op
class ReduceL2(Reduce):
    """The root of the sum of squares."""

    lane_cycles = 2

    def reduce(self, data: Array, axes: Axes) -> Array:
        squares = np.square(data, dtype=np.result_type(data, np.float32))
        return np.asarray(np.sqrt(_total(squares, axes)))


@op
class ReduceLogSum(Reduce):
    """The logarithm of the sum."""

    def reduce(self, data: Array, axes: Axes) -> Array:
        return np.asarray(np.log(_total(data, axes)))


@op
class ReduceLogSumExp(Reduce):
    """The logarithm of the sum of exponentials, without overflow."""

    lane_cycles = 5

    def reduce(self, data: Array, axes: Axes) -> Array:
        data = data.astype(np.result_type(data, np.float32), copy=False)
        peak = data.max(axes, keepdims=True, initial=-np.inf)
        peak = np.where(np.isfinite(peak), peak, 0)
        return np.asarray(np.log(_total(np.exp(data - peak), axes)) + peak.squeeze(axes))


class ArgExtreme(Op):
    """The position of an extreme along one axis."""

    any_type = True
    lane_cycles = 2
    axis: int = 0
    keepdims: int = 1
    select_last_index: int = 0

    def infer_dtype(self, data: Value) -> str:
        return "int64"

    def infer_shape(self, data: Value) -> Shape:
        axis = normalize_axis(self.axis, data.rank)
        if data.shape[axis] is not UNKNOWN and data.shape[axis] == 0:
            raise ShapeError(f"axis {axis} of {data} is empty, so it has no extreme")
        return _reduced_shape(data.shape, (axis,), self.keepdims)

    def compute(self, data: Array) -> Array:
        search = np.argmax if isinstance(self, ArgMax) else np.argmin
        ordered = np.flip(data, self.axis) if self.select_last_index else data
        found: Array = search(ordered, self.axis, keepdims=bool(self.keepdims))
        return data.shape[self.axis] - 1 - found if self.select_last_index else found


@op
class ArgMax(ArgExtreme):
    """The position of the greatest element along an axis."""


@op
class ArgMin(ArgExtreme):
    """The position of the least element along an axis."""


class Cumulative(Op):
    """A running result along the axis that the second input names."""

    function: ClassVar[np.ufunc]
    lane_cycles = 4
    exclusive: int = 0
    reverse: int = 0

    def infer_shape(self, x: Value, axis: Value) -> Shape:
        if (chosen := single_int(axis, "the axis")) is not UNKNOWN:
            normalize_axis(chosen, x.rank)
        return x.shape

    def compute(self, x: Array, axis: Array) -> Array:
        along = normalize_axis(single_int(axis, "the axis"), x.ndim)
        result = np.empty(x.shape, x.dtype)
        source, target = (a.swapaxes(0, along)[:: -1 if self.reverse else 1] for a in (x, result))
        if self.exclusive:
            target[:1] = self.function.identity
            source, target = source[:-1], target[1:]
        self.function.accumulate(source, 0, x.dtype, target)
        return result


@op
class CumSum(Cumulative):
    """The running sum."""

    function = np.add


@op
class CumProd(Cumulative):
    """The running product."""

    function = np.multiply


@op
class LogCumSumExp(Op):
    """The logarithm of the running sum of exponentials."""

    lane_cycles = 12
    axis: int = 0

    def infer_shape(self, x: Value) -> Shape:
        normalize_axis(self.axis, x.rank)
        return x.shape

    def compute(self, x: Array) -> Array:
        return np.logaddexp.accumulate(x, self.axis, np.float64)


@op
class Det(Op):
    """The determinant of each square matrix."""

    unit = "scalar"

    def infer_shape(self, x: Value) -> Shape:
        require_rank(x, "the input", 2)
        same_dim(x.shape[-2], x.shape[-1], "the numbers of rows and columns")
        return x.shape[:-2]

    def compute(self, x: Array) -> Array:
        return np.asarray(np.linalg.det(x))

    def work(self, inputs: Sequence[TensorType | None], outputs: Sequence[TensorType]) -> float:
        return sum(x.size * x.shape[-1] / 3 for x in inputs if x)
