"""Ops that copy a tensor and write updates into the copy."""

from typing import Any

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import op, widen
from engines.ir.types import UNKNOWN, Shape, ShapeError, normalize_axis
from engines.ops.indexing import check_element_indices, element_index, indexed_shape
from engines.ops.movement import Move
from engines.ops.operands import Operand, require_choice, require_rank, same_shape, with_dim

_COMBINERS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


class Scattering(Move):
    """Updates replace what they address, or are combined with it by `reduction`."""

    lane_cycles = 2
    reduction: str = "none"

    def infer_dtype(self, data: Value, indices: Value, updates: Value) -> str:
        require_choice("reduction", self.reduction, ("none", *_COMBINERS, "mean"))
        if self.reduction == "mean" and data.dtype.startswith(("bool", "string", "complex")):
            raise ShapeError(f"{data.dtype} values have no mean")
        return data.dtype

    def scatter(self, data: Array, index: tuple[Any, ...], updates: Array) -> Array:
        if self.reduction == "mean":
            return _scatter_mean(widen(data), index, widen(updates))
        if self.reduction == "none":
            result = data.copy()
            result[index] = updates
        else:
            result = widen(data).copy()
            _COMBINERS[self.reduction].at(result, index, widen(updates))
        return result


def _scatter_mean(data: Array, index: tuple[Any, ...], updates: Array) -> Array:
    whole = data.dtype.kind in "iu"
    roomy = object if whole else np.longdouble  # the sum may not fit where the mean does
    totals, counts = data.astype(roomy), np.ones(data.shape, np.int64)
    np.add.at(totals, index, updates.astype(roomy))
    np.add.at(counts, index, 1)
    return np.asarray(totals // counts if whole else totals / counts, data.dtype)


@op
class ScatterElements(Scattering):
    """Update single elements along one axis."""

    axis: int = 0

    def infer_shape(self, data: Operand, indices: Operand, updates: Operand) -> Shape:
        check_element_indices(data, indices, self.axis)
        same_shape(indices.shape, updates.shape, "the shapes of the indices and the updates")
        return data.shape

    def compute(self, data: Array, indices: Array, updates: Array) -> Array:
        self.infer_shape(data, indices, updates)
        return self.scatter(data, element_index(indices, self.axis), updates)


@op
class Scatter(ScatterElements):
    """ScatterElements, under its first name."""


@op
class ScatterND(Scattering):
    """Update the slices that tuples of indices address."""

    def infer_shape(self, data: Operand, indices: Operand, updates: Operand) -> Shape:
        if not indices.shape or indices.shape[-1] is not UNKNOWN:
            addressed = indexed_shape(data, indices)
            same_shape(addressed, updates.shape, "the addressed shape and that of the updates")
        return data.shape

    def compute(self, data: Array, indices: Array, updates: Array) -> Array:
        self.infer_shape(data, indices, updates)
        if indices.shape[-1]:
            return self.scatter(data, (*np.moveaxis(indices, -1, 0), ...), updates)
        # An empty tuple addresses the whole tensor.
        return self.scatter(data[None], (np.zeros(indices.shape[:-1], np.intp),), updates)[0, ...]


@op
class TensorScatter(Move):
    """Write new positions into a cache, at an offset for each sample of the batch."""

    axis: int = -2
    mode: str = "linear"

    def infer_dtype(self, cache: Value, *_: Value | None) -> str:
        require_choice("mode", self.mode, ("linear", "circular"))
        return cache.dtype

    def infer_shape(self, cache: Operand, update: Operand, starts: Operand | None = None) -> Shape:
        rank = len(cache.shape)
        axis = normalize_axis(self.axis, rank)
        if axis == 0:
            raise ShapeError("axis cannot be the batch's")
        require_rank(update, "the update", rank, rank)
        room, length = cache.shape[axis], update.shape[axis]
        if room - length is not UNKNOWN and length > room:
            raise ShapeError(f"an update of {length} positions does not fit a cache of {room}")
        stretched = with_dim(update.shape, axis, room)
        same_shape(cache.shape, stretched, "the other dimensions of the cache and the update")
        if starts is not None:
            same_shape(cache.shape[:1], starts.shape, "the batch and the shape of write_indices")
        return cache.shape

    def compute(self, cache: Array, update: Array, starts: Array | None = None) -> Array:
        self.infer_shape(cache, update, starts)
        result = cache.copy()
        target, source = (np.moveaxis(array, self.axis, 1) for array in (result, update))
        positions = np.arange(source.shape[1]) + (0 if starts is None else starts[:, None])
        if self.mode == "circular":
            positions %= max(target.shape[1], 1)
        elif (positions < 0).any():
            raise IndexError("write_indices cannot be negative")
        target[np.arange(len(target))[:, None], positions] = source
        return result
