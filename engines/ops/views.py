"""Ops that give the same elements another shape."""

from math import prod

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import UNKNOWN, UNKNOWN_RANK, Shape, ShapeError, normalize_axes


class View(Op):
    unit = "view"
    copied_inputs = slice(1)


@op
class Identity(View):
    """Give the input as it is."""

    def compute(self, data: Array) -> Array:
        return data


@op
class Reshape(View):
    """Give the elements a new shape, in which -1 is what is left and 0 copies a dimension."""

    allowzero: int = 0

    def infer_shape(self, data: Value, shape: Value) -> Shape:
        if shape.rank != 1:
            raise ShapeError(f"the new shape must be a list, but is {shape}")
        if shape.known:
            return self._resolve(data.shape, shape.ints())
        return self._spelled_out(shape)

    def infer_unranked(self, data: Value, shape: Value) -> Shape:
        return self._spelled_out(shape) if shape.type.static else UNKNOWN_RANK

    @staticmethod
    def _spelled_out(shape: Value) -> Shape:
        return tuple(UNKNOWN if d is UNKNOWN or d < 1 else d for d in shape.ints_or_unknown())

    def compute(self, data: Array, shape: Array) -> Array:
        return data.reshape(self._resolve(data.shape, tuple(shape.tolist())))

    def _resolve(self, source: Shape, wanted: Shape) -> Shape:
        copied = [] if self.allowzero else [axis for axis, dim in enumerate(wanted) if dim == 0]
        if copied and copied[-1] >= len(source):
            raise ShapeError(f"the 0 in {list(wanted)} has no dimension to copy")
        if wanted.count(-1) > 1 or min(wanted, default=0) < -1:
            raise ShapeError(f"{list(wanted)} may hold one -1, and no other negative size")
        dims = [source[axis] if axis in copied else dim for axis, dim in enumerate(wanted)]
        if -1 in wanted:
            # Copied dimensions cancel, so the -1 is decided even where they are empty or unknown.
            given = prod(dim for axis, dim in enumerate(wanted) if axis not in copied)
            if given == 0:
                raise ShapeError(f"the -1 in {list(wanted)} could be any size")
            left = prod(dim for axis, dim in enumerate(source) if axis not in copied)
            dims[wanted.index(-1)] = left // -given
        size = prod(source)
        if size is not UNKNOWN and prod(dims) != size:
            raise ShapeError(f"the {size} elements of {list(source)} do not fill {list(wanted)}")
        return tuple(dims)


@op
class Flatten(View):
    """Make a matrix, whose rows are the dimensions before `axis`."""

    axis: int = 1

    def infer_shape(self, data: Value | Array) -> Shape:
        rank = len(data.shape)
        if not -rank <= self.axis <= rank:
            raise ShapeError(f"axis {self.axis} does not exist in a tensor of rank {rank}")
        return prod(data.shape[: self.axis]), prod(data.shape[self.axis :])

    def compute(self, data: Array) -> Array:
        return data.reshape(self.infer_shape(data))


@op
class Squeeze(View):
    """Remove dimensions of size 1."""

    became_inputs = {"axes": (1, "int64")}

    def infer_shape(self, data: Value, axes: Value | None = None) -> Shape:
        if axes is None or axes.type.size == 0:
            return tuple(dim for dim in data.shape if dim != 1)
        if not axes.known:
            return (UNKNOWN,) * (data.rank - axes.type.size)
        removed = normalize_axes(sorted(set(axes.ints())), data.rank)
        for axis in removed:
            if data.shape[axis] is not UNKNOWN and data.shape[axis] != 1:
                raise ShapeError(f"axis {axis} of {data} does not have size 1")
        return tuple(dim for axis, dim in enumerate(data.shape) if axis not in removed)

    def compute(self, data: Array, axes: Array | None = None) -> Array:
        return data.squeeze(None if axes is None else tuple(set(axes.flat)) or None)


@op
class Unsqueeze(View):
    """Insert dimensions of size 1."""

    became_inputs = {"axes": (1, "int64")}

    def infer_shape(self, data: Value, axes: Value) -> Shape:
        added = axes.ints_or_unknown()
        rank = data.rank + len(added)
        if not axes.known:
            return (UNKNOWN,) * rank
        added, dims = normalize_axes(added, rank), iter(data.shape)
        return tuple(1 if axis in added else next(dims) for axis in range(rank))

    def compute(self, data: Array, axes: Array) -> Array:
        return np.expand_dims(data, tuple(axes.flat))
