"""Convolutions."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from engines.ir.blocks import CACHED_ELEMENTS, blocks
from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import op
from engines.ir.types import Shape, ShapeError
from engines.ops.matmul import CubeOp, Inputs, Outputs, Products, shape_at
from engines.ops.operands import require_rank
from engines.ops.rules import differ, divided, require_shape
from engines.ops.windows import Slide, Windowed, padded, patches, steps_of

_FEWEST_COLUMNS = 512
"""BLAS packs the filters anew for each product, which only this many columns repay."""


def convolve(
    data: Array,
    weights: Array,
    slides: Sequence[Slide],
    groups: int,
    product: Callable[..., object] = np.matmul,
    dtype: type | None = None,
) -> Array:
    steps = steps_of(slides)
    dtype = dtype or data.dtype.type
    if not (len(data) and weights.size and all(steps)):
        return np.zeros((len(data), len(weights), *steps), dtype)
    depthwise = len(weights) == groups and weights.shape[2:] != (1,) * len(slides)
    if not depthwise or len(slides) == 1 or any(slide.stride > 1 for slide in slides):
        return _unfolded_product(padded(data, slides), weights, slides, groups, product, dtype)
    # Unfolding is most of a depthwise convolution's work. It is one long copy for each element of
    # the window if windows may run over the end of a row, and those results are dropped after.
    first, *inner = slides
    spare_row = first._replace(steps=first.steps + 1)
    wide = [first, *(slide._replace(steps=slide.reach) for slide in inner)]
    result = _unfolded_product(
        np.ascontiguousarray(padded(data, [spare_row, *inner])),
        weights,
        wide,
        groups,
        product,
        dtype,
    )
    return np.ascontiguousarray(result[:, :, *map(slice, steps)])


def _unfolded_product(
    data: Array,
    weights: Array,
    slides: Sequence[Slide],
    groups: int,
    product: Callable[..., object],
    dtype: type,
) -> Array:
    """Unfold padded data into columns, a cacheful at a time, and multiply the filters by them."""
    steps, batch, filters, depth = steps_of(slides), len(data), len(weights), weights[0].size
    result: Array = np.empty((batch, filters, *steps), dtype)
    matrices = weights.reshape(groups, filters // groups, depth)
    target = result.reshape(batch, groups, filters // groups, -1)
    windows = patches(data, slides)
    windows = windows.reshape(batch, groups, -1, *windows.shape[2:])
    row = prod(steps[1:])
    limit = max(CACHED_ELEMENTS // depth, _FEWEST_COLUMNS) // row
    if all(slide.kernel == slide.stride == 1 for slide in slides):
        limit = max(limit, steps[0])
    kernel_axes = (slice(None),) * (1 + len(slides))
    for images, some, rows in blocks((batch, groups, steps[0]), limit):
        block = windows[images, some, *kernel_axes, rows]
        columns = np.ascontiguousarray(block).reshape(*block.shape[:2], depth, -1)
        out = target[images, some, :, rows.start * row : rows.stop * row]
        product(matrices[some], columns, out=out)
    return result


def by_channel(values: Array, rank: int) -> Array:
    """One value for each channel, shaped to broadcast over [N, C, ...] of this rank."""
    return values.reshape(values.size, *(1,) * (rank - 2))


class Convolution(Windowed, CubeOp):
    group: int = 1

    def check_kernel(self, data: Value, weights: Value) -> Shape:
        require_rank(data, "the input", 3)
        require_rank(weights, "the weights", data.rank, data.rank)
        if self.kernel_shape:
            require_shape(
                weights,
                f"with kernel_shape {list(self.kernel_shape)}, the weights",
                weights.shape[:2] + self.kernel_shape,
            )
        return self.kernel_shape or weights.shape[2:]

    def convolved_shape(self, data: Value, weights: Value, bias: Value | None) -> Shape:
        kernel = self.check_kernel(data, weights)
        filters = weights.shape[0]
        divided(filters, "the number of filters", self.group)
        if differ(data.shape[1], weights.shape[1] * self.group):
            raise ShapeError(
                f"the input {data} has {data.shape[1]} channels, but the weights {weights} with "
                f"group={self.group} take {weights.shape[1] * self.group}"
            )
        require_shape(bias, "the bias", (filters,))
        return data.shape[0], filters, *steps_of(self.slides(data.shape[2:], kernel))

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        weights, result = shape_at(inputs, self.cube_inputs[1]), outputs[0].shape
        positions = result[0] * prod(result[2:])
        return [(self.group, positions, prod(weights[1:]), weights[0] // self.group)]


@op
class Conv(Convolution):
    """Slide filters over any number of spatial axes."""

    def infer_shape(self, data: Value, weights: Value, bias: Value | None = None) -> Shape:
        return self.convolved_shape(data, weights, bias)

    def compute(self, data: Array, weights: Array, bias: Array | None = None) -> Array:
        slides = self.slides(data.shape[2:], weights.shape[2:])
        result = convolve(data, weights, slides, self.group)
        if bias is not None:
            result += by_channel(bias, result.ndim)
        return result
