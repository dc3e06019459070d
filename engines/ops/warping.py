"""Ops that read an image at places which are themselves a tensor."""

from math import prod

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import UNKNOWN, Shape, ShapeError, same_dim
from engines.ops.convolution import Convolution, by_channel
from engines.ops.interpolation import Neighbours, as_indices, neighbours, sample
from engines.ops.matmul import Inputs, Outputs, shape_at
from engines.ops.operands import Operand, require_choice, require_rank, sizes, with_dim
from engines.ops.rules import all_inputs, divided, require_shape
from engines.ops.windows import steps_of

_MODES = {
    "nearest": 0, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4,
}  # fmt: skip
"""How many neighbours each mode weighs on an axis."""


def _reflected(places: Array, low: float, high: float) -> Array:
    if high == low:
        return np.full_like(places, low)
    folded: Array = high - np.abs((places - low) % (2 * (high - low)) - (high - low))
    return np.where((places < low) | (places > high), folded, places)


@op
class GridSample(Op):
    """Read the input at a grid of places, on which -1 and 1 are its edges."""

    align_corners: int = 0
    mode: str = "linear"
    padding_mode: str = "zeros"

    def infer_shape(self, data: Value, grid: Value) -> Shape:
        require_choice("mode", self.mode, _MODES)
        require_choice("padding_mode", self.padding_mode, ("zeros", "border", "reflection"))
        require_rank(data, "the input", 3)
        if data.dtype == "string" or "complex" in data.dtype:
            raise ShapeError(f"the input must hold real numbers, not {data.dtype}")
        rank = data.rank - 2
        require_shape(grid, "the grid", (data.shape[0], *(UNKNOWN,) * rank, rank))
        return data.shape[:2] + grid.shape[1:-1]

    def compute(self, data: Array, grid: Array) -> Array:
        points = grid.reshape(len(grid), prod(grid.shape[1:-1]), grid.shape[-1])
        points = points.astype(np.result_type(data, grid), copy=False)
        axes = [
            self._near(points[..., -1 - axis], size) for axis, size in enumerate(data.shape[2:])
        ]
        return sample(data, axes).reshape(data.shape[:2] + grid.shape[1:-1])

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        return 2.0 * outputs[0].size * int(max(_MODES[self.mode], 1) ** (len(outputs[0].shape) - 2))

    def _near(self, unit: Array, size: int) -> Neighbours:
        margin = 0 if self.align_corners else 0.5
        places = (unit + 1) / 2 * (size - 1) if self.align_corners else ((unit + 1) * size - 1) / 2
        if self.mode == "nearest":
            near = Neighbours(as_indices(np.rint(places))[None], np.ones_like(places)[None])
        else:
            near = neighbours(places, -0.75 if _MODES[self.mode] == 4 else None)
        if self.padding_mode == "zeros":
            return near.inside(size)
        if self.padding_mode == "reflection":
            mirrored = _reflected(near.indices, -margin, size - 1 + margin)
            near = Neighbours(as_indices(mirrored), near.weights)
        return near.clamped(size)


@op
class AffineGrid(Op):
    """Make the grid with which GridSample applies an affine map."""

    align_corners: int = 0
    lane_cycles = 6

    def infer_shape(self, theta: Operand, size: Operand) -> Shape:
        require_shape(theta, "theta", (UNKNOWN, 2, 3), (UNKNOWN, 3, 4))
        require_shape(size, "size", (theta.shape[1] + 2,))
        batch, _, *space = sizes(size, "size")
        return same_dim(theta.shape[0], batch, "the batch sizes"), *space, len(space)

    def compute(self, theta: Array, size: Array) -> Array:
        shape = self.infer_shape(theta, size)
        ends = [1 if self.align_corners else 1 - 1 / max(dim, 1) for dim in shape[1:-1]]
        lines = [np.linspace(-end, end, dim) for end, dim in zip(ends, shape[1:-1], strict=True)]
        points = np.stack(np.meshgrid(*lines, indexing="ij")[::-1], axis=-1).astype(theta.dtype)
        mapped: Array = points.reshape(-1, shape[-1]) @ theta[..., :-1].mT + theta[:, None, :, -1]
        return mapped.reshape(shape)


@op
class DeformConv(Convolution):
    """Convolve with windows whose elements are each moved by an offset and weighed by a mask."""

    offset_group: int = 1

    def infer_shape(self, *inputs: Value | None) -> Shape:
        data, weights, offsets, bias, mask = all_inputs(inputs, 5)
        shape = self.convolved_shape(data, weights, bias)
        divided(data.shape[1], "the number of channels", self.offset_group)
        moved = self.offset_group * prod(weights.shape[2:])
        require_shape(offsets, "the offsets", with_dim(shape, 1, moved * (data.rank - 2)))
        require_shape(mask, "the mask", with_dim(shape, 1, moved))
        return shape

    def compute(self, *inputs: Array | None) -> Array:
        data, weights, offsets, bias, mask = all_inputs(inputs, 5)
        (batch, channels, *space), kernel = data.shape, weights.shape[2:]
        slides = self.slides(tuple(space), kernel)
        steps, rank = steps_of(slides), len(slides)
        images, points = batch * self.offset_group, prod(kernel) * prod(steps)
        offsets = offsets.reshape(images, prod(kernel), rank, prod(steps))
        in_window = np.indices(kernel).reshape(rank, prod(kernel), 1)
        of_window = np.indices(steps).reshape(rank, 1, prod(steps))
        axes = []
        for axis, slide in enumerate(slides):
            plain = in_window[axis] * slide.dilation + of_window[axis] * slide.stride - slide.before
            places = offsets[:, :, axis] + plain.astype(offsets.dtype)
            axes.append(neighbours(places.reshape(images, points)).inside(slide.size))
        columns = sample(data.reshape(images, channels // self.offset_group, *space), axes)
        if mask is not None:
            columns *= mask.reshape(images, 1, points)
        depth = prod(weights.shape[1:])
        matrices = weights.reshape(self.group, len(weights) // self.group, depth)
        result: Array = matrices @ columns.reshape(batch, self.group, depth, prod(steps))
        result = result.reshape(batch, len(weights), *steps)
        return result if bias is None else result + by_channel(bias, result.ndim)

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        data, kernel = shape_at(inputs, 0), shape_at(inputs, 1)[2:]
        return prod((*data[:2], *kernel, *outputs[0].shape[2:])) * 2.0 ** (len(kernel) + 1)
