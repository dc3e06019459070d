"""Ops that rearrange, cut, join and repeat elements."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal, cast

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import (
    UNKNOWN,
    Shape,
    ShapeError,
    TensorType,
    broadcast,
    normalize_axes,
    normalize_axis,
    same_dim,
)
from engines.ops.operands import (
    Operand,
    ints,
    is_known,
    is_unsized,
    require_choice,
    require_single,
    sizes,
    with_dim,
)


class Move(Op):
    """An op that only copies, and so costs what it writes."""

    unit = "move"

    def work(self, inputs: Sequence[TensorType | None], outputs: Sequence[TensorType]) -> float:
        return self.lane_cycles * sum(output.size for output in outputs)


@op
class Transpose(Move):
    """Reorder the axes: by default, reverse them."""

    copied_inputs = slice(1)
    perm: tuple[int, ...] | None = None

    def order(self, rank: int) -> tuple[int, ...]:
        """`perm`, spelled out."""
        if not self.perm:
            return tuple(reversed(range(rank)))
        if sorted(self.perm) != list(range(rank)):
            raise ShapeError(f"perm {list(self.perm)} must name each of the {rank} axes once")
        return self.perm

    def infer_shape(self, data: Operand) -> Shape:
        return tuple(data.shape[axis] for axis in self.order(len(data.shape)))

    def compute(self, data: Array) -> Array:
        return data.transpose(self.order(data.ndim))


@op
class Concat(Move):
    """Join tensors along one axis."""

    copied_inputs = slice(None)
    axis: int

    def infer_shape(self, *parts: Operand) -> Shape:
        shape = parts[0].shape
        axis = normalize_axis(self.axis, len(shape))
        for part in parts[1:]:
            if len(part.shape) != len(shape):
                raise ShapeError(f"the shapes {list(shape)} and {list(part.shape)} differ in rank")
            what = f"{list(parts[0].shape)} and {list(part.shape)} are joined on axis {axis}, so"
            shape = tuple(
                held + dim if index == axis else same_dim(held, dim, f"{what} their other sizes")
                for index, (held, dim) in enumerate(zip(shape, part.shape, strict=True))
            )
        return shape

    def compute(self, *parts: Array) -> Array:
        return np.concatenate(parts, axis=self.axis)


@op
class Split(Move):
    """Cut a tensor along one axis, into given lengths or evenly."""

    copied_inputs = slice(1)
    became_inputs = {"split": (1, "int64")}
    axis: int = 0
    num_outputs: int | None = None
    output_count: int = 1

    def infer_shape(self, data: Operand, split: Operand | None = None) -> list[Shape]:
        axis = normalize_axis(self.axis, len(data.shape))
        lengths = self._lengths(data.shape[axis], split)
        return [with_dim(data.shape, axis, length) for length in lengths]

    def compute(self, data: Array, split: Array | None = None) -> list[Array]:
        axis = normalize_axis(self.axis, data.ndim)
        lengths = self._lengths(data.shape[axis], split)
        before = (slice(None),) * axis
        spans = zip(lengths, accumulate(lengths), strict=True)
        return [data[(*before, slice(end - length, end))] for length, end in spans]

    def _lengths(self, dim: int, split: Operand | None) -> Shape:
        count = self.output_count
        if self.num_outputs not in (None, count):
            raise ShapeError(f"num_outputs is {self.num_outputs}, but there are {count} outputs")
        if split is not None and is_unsized(split):
            return (UNKNOWN,) * count
        if split is not None and (lengths := sizes(split, "split")):
            if len(lengths) != count:
                raise ShapeError(f"split has {len(lengths)} lengths for {count} outputs")
            if is_known(split) and dim is not UNKNOWN and sum(lengths) != dim:
                raise ShapeError(f"the lengths {list(lengths)} do not add up to {dim}")
            return lengths
        each = -(-dim // count)
        last = dim - each * (count - 1)
        if dim is not UNKNOWN and (last < 0 or (last != each and self.num_outputs is None)):
            raise ShapeError(f"a length of {dim} does not split into {count} equal parts")
        return (each,) * (count - 1) + (last,)


def _span(dim: int, start: int, end: int, step: int) -> range:
    """Unlike Python, ONNX moves a backward start that lies before the axis onto its first entry."""
    start, end = (index + dim if index < 0 else index for index in (start, end))
    if step > 0:
        return range(min(max(start, 0), dim), min(max(end, 0), dim), step)
    return range(min(max(start, 0), dim - 1), min(max(end, -1), dim - 1), step)


@op
class Slice(Move):
    """Take a range of positions along some axes."""

    copied_inputs = slice(1)
    became_inputs = {"starts": (1, "int64"), "ends": (2, "int64"), "axes": (3, "int64")}

    def infer_shape(
        self,
        data: Operand,
        starts: Operand,
        ends: Operand,
        axes: Operand | None = None,
        steps: Operand | None = None,
    ) -> Shape:
        if is_unsized(starts) or (axes is not None and not is_known(axes)):
            return (UNKNOWN,) * len(data.shape)
        dims = list(data.shape)
        for axis, bounds in self._bounds(len(dims), starts, ends, axes, steps):
            decided = all(number is not UNKNOWN for number in (dims[axis], *bounds))
            dims[axis] = len(_span(dims[axis], *bounds)) if decided else UNKNOWN
        return tuple(dims)

    def compute(
        self,
        data: Array,
        starts: Array,
        ends: Array,
        axes: Array | None = None,
        steps: Array | None = None,
    ) -> Array:
        index = [slice(None)] * data.ndim
        for axis, bounds in self._bounds(data.ndim, starts, ends, axes, steps):
            span = _span(data.shape[axis], *bounds)
            stop = None if span.stop < 0 else span.stop
            index[axis] = slice(span.start, stop, span.step) if span else slice(0)
        return data[tuple(index)] if index else data

    @staticmethod
    def _bounds(
        rank: int, starts: Operand, ends: Operand, axes: Operand | None, steps: Operand | None
    ) -> list[tuple[int, tuple[int, int, int]]]:
        """Each axis that is cut, with its start, end and step."""
        firsts, lasts = ints(starts), ints(ends)
        cut = range(len(firsts)) if axes is None else ints(axes)
        strides = (1,) * len(firsts) if steps is None else ints(steps)
        if not len(firsts) == len(lasts) == len(cut) == len(strides):
            raise ShapeError("starts, ends, axes and steps must have the same length")
        if any(stride is not UNKNOWN and stride == 0 for stride in strides):
            raise ShapeError("a step cannot be 0")
        bounds = zip(firsts, lasts, strides, strict=True)
        return list(zip(normalize_axes(cut, rank), bounds, strict=True))


@op
class Expand(Move):
    """Broadcast a tensor against a shape."""

    def infer_shape(self, data: Operand, shape: Operand) -> Shape:
        return broadcast(data.shape, sizes(shape, "the shape"))

    def compute(self, data: Array, shape: Array) -> Array:
        return np.broadcast_to(data, self.infer_shape(data, shape))


@op
class Tile(Move):
    """Repeat a tensor along each axis."""

    def infer_shape(self, data: Operand, repeats: Operand) -> Shape:
        counts = sizes(repeats, "repeats")
        if len(counts) != len(data.shape):
            raise ShapeError(f"{len(counts)} repeats do not suit the shape {list(data.shape)}")
        return tuple(dim * count for dim, count in zip(data.shape, counts, strict=True))

    def compute(self, data: Array, repeats: Array) -> Array:
        shape = self.infer_shape(data, repeats)
        return np.tile(data, ints(repeats)).reshape(shape)


@op
class Pad(Move):
    """Extend each end of some axes, or crop it by a negative amount."""

    became_inputs = {"pads": (1, "int64"), "value": (2, None)}
    mode: str = "constant"

    def infer_dtype(self, data: Value, *_: Value | None) -> str:
        require_choice("mode", self.mode, ("constant", "reflect", "edge", "wrap"))
        return data.dtype

    def infer_shape(
        self,
        data: Operand,
        pads: Operand,
        value: Operand | None = None,
        axes: Operand | None = None,
    ) -> Shape:
        require_single(value, "the padding value")
        if is_unsized(pads) or (axes is not None and not is_known(axes)):
            return (UNKNOWN,) * len(data.shape)
        dims = []
        for dim, (before, after) in zip(data.shape, self._widths(data, pads, axes), strict=True):
            dims.append(size := dim + before + after)
            if size is UNKNOWN:
                continue
            if size < 0:
                raise ShapeError(f"the pads {before} and {after} crop more than a size of {dim}")
            if size and self.mode != "constant" and dim + min(before, 0) + min(after, 0) <= 0:
                raise ShapeError(f"mode '{self.mode}' cannot extend an empty axis")
        return tuple(dims)

    def compute(
        self, data: Array, pads: Array, value: Array | None = None, axes: Array | None = None
    ) -> Array:
        shape = self.infer_shape(data, pads, value, axes)
        widths = self._widths(data, pads, axes)
        if not shape or 0 in shape:
            return np.empty(shape, data.dtype) if shape else data
        kept = data[_inner(data.shape, [(-before, -after) for before, after in widths])]
        if self.mode == "constant":
            padded = np.full(shape, zero(data) if value is None else value.reshape(()), data.dtype)
            if kept.size:
                padded[_inner(shape, widths)] = kept
            return padded
        added = [(max(before, 0), max(after, 0)) for before, after in widths]
        return np.pad(kept, added, cast(Literal["reflect", "edge", "wrap"], self.mode))

    @staticmethod
    def _widths(data: Operand, pads: Operand, axes: Operand | None) -> list[tuple[int, int]]:
        rank, amounts = len(data.shape), ints(pads)
        padded = range(rank) if axes is None else normalize_axes(ints(axes), rank)
        if len(amounts) != 2 * len(padded):
            raise ShapeError(f"{len(padded)} axes need {2 * len(padded)} pads, not {len(amounts)}")
        widths = [(0, 0)] * rank
        for index, axis in enumerate(padded):
            widths[axis] = amounts[index], amounts[index + len(padded)]
        return widths


def _inner(shape: Shape, margins: Sequence[tuple[int, int]]) -> tuple[slice, ...]:
    """What lies inside those of the margins that are positive."""
    return tuple(
        slice(max(before, 0), max(dim - max(after, 0), 0))
        for dim, (before, after) in zip(shape, margins, strict=True)
    )


def zero(like: Array) -> Array:
    """What ONNX fills with: 0, false or the empty string."""
    return np.array("", object) if like.dtype == object else np.zeros((), like.dtype)
