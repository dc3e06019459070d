"""Moves with a fixed pattern: pixel shuffles, centring, reversal and triangles."""

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import op
from engines.ir.types import UNKNOWN, Shape, ShapeError, normalize_axes
from engines.ops.movement import Move, Pad, zero
from engines.ops.operands import (
    Operand,
    require_choice,
    require_rank,
    require_single,
    same_shape,
    single_int,
    sizes,
)


class PixelShuffle(Move):
    """Trades square blocks of pixels for channels, of which the block's or the image's lead."""

    blocksize: int
    mode: str = "DCR"

    def infer_dtype(self, x: Value) -> str:
        require_choice("mode", self.mode, ("DCR", "CRD"))
        if self.blocksize < 1:
            raise ShapeError(f"blocksize must be positive, not {self.blocksize}")
        return x.dtype


def _share(dim: int, parts: int, what: str) -> int:
    if dim is not UNKNOWN and dim % parts:
        raise ShapeError(f"{what} must be a multiple of {parts}, but is {dim}")
    return dim // parts


@op
class DepthToSpace(PixelShuffle):
    """Spread channels out over blocks of pixels."""

    def infer_shape(self, x: Operand) -> Shape:
        require_rank(x, "the input", 4, 4)
        (n, c, h, w), b = x.shape, self.blocksize
        return n, _share(c, b * b, "the number of channels"), h * b, w * b

    def compute(self, x: Array) -> Array:
        shape = self.infer_shape(x)
        (n, _, h, w), c, b = x.shape, shape[1], self.blocksize
        if self.mode == "DCR":
            return x.reshape(n, b, b, c, h, w).transpose(0, 3, 4, 1, 5, 2).reshape(shape)
        return x.reshape(n, c, b, b, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(shape)


@op
class SpaceToDepth(PixelShuffle):
    """Gather blocks of pixels into channels."""

    def infer_shape(self, x: Operand) -> Shape:
        require_rank(x, "the input", 4, 4)
        (n, c, h, w), b = x.shape, self.blocksize
        return n, c * b * b, _share(h, b, "the height"), _share(w, b, "the width")

    def compute(self, x: Array) -> Array:
        n, _, h, w = shape = self.infer_shape(x)
        blocks = x.reshape(n, x.shape[1], h, self.blocksize, w, self.blocksize)
        order = (0, 3, 5, 1, 2, 4) if self.mode == "DCR" else (0, 1, 3, 5, 2, 4)
        return blocks.transpose(order).reshape(shape)


@op
class CenterCropPad(Move):
    """Crop or pad evenly on both sides. An odd element is taken from, or added to, the end."""

    axes: tuple[int, ...] | None = None

    def infer_shape(self, data: Operand, shape: Operand) -> Shape:
        rank, wanted = len(data.shape), sizes(shape, "the shape")
        axes = range(rank) if self.axes is None else normalize_axes(self.axes, rank)
        if len(wanted) != len(axes):
            raise ShapeError(f"{len(wanted)} sizes do not suit {len(axes)} axes")
        resized = dict(zip(axes, wanted, strict=True))
        return tuple(resized.get(axis, dim) for axis, dim in enumerate(data.shape))

    def compute(self, data: Array, shape: Array) -> Array:
        growth = np.subtract(self.infer_shape(data, shape), data.shape)
        before = np.sign(growth) * (abs(growth) // 2)
        return Pad().compute(data, np.concatenate([before, growth - before]))


@op
class ReverseSequence(Move):
    """Reverse the start of each sequence in a batch, up to its own length."""

    batch_axis: int = 1
    time_axis: int = 0

    def infer_shape(self, x: Operand, lengths: Operand) -> Shape:
        if {self.batch_axis, self.time_axis} != {0, 1}:
            raise ShapeError("of batch_axis and time_axis, one must be 0 and the other 1")
        require_rank(x, "the input", 2)
        same_shape((x.shape[self.batch_axis],), lengths.shape, "the batch and the lengths' shape")
        return x.shape

    def compute(self, x: Array, lengths: Array) -> Array:
        steps = self.infer_shape(x, lengths)[self.time_axis]
        if ((lengths < 0) | (lengths > steps)).any():
            raise IndexError(f"sequence lengths must be between 0 and {steps}")
        time = np.arange(steps)[:, None]
        source = np.where(time < lengths, lengths - 1 - time, time)
        by_time = x.swapaxes(0, self.time_axis)
        return by_time[source, np.arange(len(lengths))].swapaxes(0, self.time_axis)


@op
class Trilu(Move):
    """Keep each matrix's triangle above or below diagonal `k`, and zero the rest."""

    upper: int = 1

    def infer_shape(self, x: Operand, k: Operand | None = None) -> Shape:
        require_rank(x, "the input", 2)
        require_single(k, "k")
        return x.shape

    def compute(self, x: Array, k: Array | None = None) -> Array:
        rows, columns = self.infer_shape(x, k)[-2:]
        diagonal = 0 if k is None else single_int(k, "k")
        offsets = np.arange(columns) - np.arange(rows)[:, None]
        return np.where(offsets >= diagonal if self.upper else offsets <= diagonal, x, zero(x))
