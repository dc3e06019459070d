"""Ops that read elements at positions that a tensor gives, or find such positions."""

from math import prod
from typing import Any

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import UNKNOWN, Shape, ShapeError, Undecidable, normalize_axis
from engines.ops.movement import Move
from engines.ops.operands import (
    Operand,
    ints,
    is_known,
    require_rank,
    same_shape,
    single_int,
    with_dim,
)

_MAX_INDICES_CHECKED_EARLY = 64


def element_index(indices: Array, axis: int) -> tuple[Array, ...]:
    """For each entry of `indices`: its own position, with the entry in place of `axis`."""
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[axis] = indices
    return tuple(index)


def check_element_indices(data: Operand, indices: Operand, axis: int) -> None:
    shapes = f"indices of shape {list(indices.shape)} and data of shape {list(data.shape)}"
    if len(indices.shape) != len(data.shape):
        raise ShapeError(f"{shapes} must have the same rank")
    along = normalize_axis(axis, len(data.shape))
    for other, (count, dim) in enumerate(zip(indices.shape, data.shape, strict=True)):
        if other != along and count - dim is not UNKNOWN and count > dim:
            raise ShapeError(f"with {shapes}, the indices overrun axis {other}")


def indexed_shape(data: Operand, indices: Operand, batch_dims: int = 0) -> Shape:
    """The shape of what the index tuples along the last axis of `indices` address."""
    require_rank(indices, "the indices", batch_dims + 1)
    depth = indices.shape[-1]
    if depth is UNKNOWN:
        raise Undecidable
    if batch_dims + depth > len(data.shape):
        raise ShapeError(f"tuples of {depth} indices are too long for the shape {list(data.shape)}")
    batch = same_shape(data.shape[:batch_dims], indices.shape[:batch_dims], "the batch dimensions")
    return (*batch, *indices.shape[batch_dims:-1], *data.shape[batch_dims + depth :])


@op
class Gather(Move):
    """Take whole slices along one axis."""

    copied_inputs = slice(1)
    axis: int = 0

    def infer_shape(self, data: Value, indices: Value) -> Shape:
        axis = normalize_axis(self.axis, data.rank)
        dim = data.shape[axis]
        if dim is not UNKNOWN and indices.known and indices.type.size <= _MAX_INDICES_CHECKED_EARLY:
            for index in indices.ints():
                if not -dim <= index < dim:
                    raise ShapeError(f"index {index} is outside axis {axis} of {data}")
        return (*data.shape[:axis], *indices.shape, *data.shape[axis + 1 :])

    def compute(self, data: Array, indices: Array) -> Array:
        axis = normalize_axis(self.axis, data.ndim)
        if axis and data.flags.c_contiguous:
            return data.take(indices, axis)
        # `take` would first copy all of a table that is strided or unaligned.
        index: tuple[Any, ...] = (*(slice(None),) * axis, indices, ...)
        return np.asarray(data[index])


@op
class GatherElements(Move):
    """Take single elements along one axis."""

    lane_cycles = 4
    axis: int = 0

    def infer_shape(self, data: Operand, indices: Operand) -> Shape:
        check_element_indices(data, indices, self.axis)
        return indices.shape

    def compute(self, data: Array, indices: Array) -> Array:
        check_element_indices(data, indices, self.axis)
        return data[element_index(indices, self.axis)]


@op
class GatherND(Move):
    """Take the slices that tuples of indices address."""

    lane_cycles = 2
    batch_dims: int = 0

    def infer_shape(self, data: Operand, indices: Operand) -> Shape:
        if self.batch_dims < 0:
            raise ShapeError(f"batch_dims cannot be {self.batch_dims}")
        return indexed_shape(data, indices, self.batch_dims)

    def compute(self, data: Array, indices: Array) -> Array:
        shape = self.infer_shape(data, indices)
        if not indices.shape[-1]:
            raise ShapeError("the index tuples are empty")
        batches = np.indices(indices.shape[:-1], sparse=True)[: self.batch_dims]
        return data[(*batches, *np.moveaxis(indices, -1, 0), ...)].reshape(shape)


@op
class NonZero(Op):
    """The positions of the elements that are not zero, one column each."""

    unit = "scalar"
    sized_by_values = True

    def infer_dtype(self, x: Value) -> str:
        return "int64"

    def infer_shape(self, x: Value) -> Shape:
        return max(x.rank, 1), UNKNOWN

    def compute(self, x: Array) -> Array:
        return np.stack(np.nonzero(np.atleast_1d(x)))


@op
class Compress(Op):
    """Keep the slices along an axis, or the elements, for which a condition holds."""

    unit = "scalar"
    exact_types = True
    sized_by_values = True
    axis: int | None = None

    def infer_shape(self, data: Operand, condition: Operand) -> Shape:
        require_rank(condition, "the condition", 1, 1)
        count = sum(ints(condition)) if is_known(condition) else UNKNOWN
        if self.axis is None:
            return (count,)
        return with_dim(data.shape, normalize_axis(self.axis, len(data.shape)), count)

    def compute(self, data: Array, condition: Array) -> Array:
        return np.compress(condition, data, self.axis)


@op
class OneHot(Move):
    """Add an axis of `depth` classes that holds the second value at each index, else the first."""

    axis: int = -1

    def infer_dtype(self, indices: Value, depth: Value, values: Value) -> str:
        return values.dtype

    def infer_shape(self, indices: Operand, depth: Operand, values: Operand) -> Shape:
        axis = normalize_axis(self.axis, len(indices.shape) + 1)
        classes = single_int(depth, "depth")
        if classes is not UNKNOWN and classes < 0:
            raise ShapeError(f"depth cannot be {classes}")
        if (count := prod(values.shape)) is not UNKNOWN and count != 2:
            raise ShapeError(f"values must hold the off value and the on value, not {count} values")
        return (*indices.shape[:axis], classes, *indices.shape[axis:])

    def compute(self, indices: Array, depth: Array, values: Array) -> Array:
        classes = self.infer_shape(indices, depth, values)[self.axis]
        chosen = indices.astype(np.int64)[..., None]
        hot = np.where(chosen < 0, chosen + classes, chosen) == np.arange(classes)
        return np.asarray(values.take(np.moveaxis(hot, -1, self.axis).view(np.uint8)))
