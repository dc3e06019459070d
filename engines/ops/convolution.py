"""Convolutions."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import op
from engines.ir.types import Shape, ShapeError
from engines.ops.matmul import CubeOp, Inputs, Outputs, Products, shape_at
from engines.ops.rules import differ, divided, require_rank, require_rank_from, require_shape
from engines.ops.windows import Slide, Windowed, padded, patches, steps_of

_PATCH_ELEMENTS = 1 << 17
"""How many elements are unfolded at a time, so that BLAS finds them still in the cache."""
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
    """Unfold the windows into columns, a cacheful at a time, and multiply the filters by them."""
    steps = steps_of(slides)
    batch, filters = len(data), len(weights)
    result = np.empty((batch, filters, *steps), dtype or data.dtype)
    depth = prod(weights.shape[1:])
    if not result.size or not depth:
        return np.zeros_like(result)
    matrices = weights.reshape(groups, filters // groups, depth)
    target = result.reshape(batch, groups, filters // groups, -1)
    windows = patches(padded(data, slides), slides)
    windows = windows.reshape(batch, groups, -1, *windows.shape[2:])
    row = prod(steps[1:])
    rows = max(_PATCH_ELEMENTS // depth, _FEWEST_COLUMNS) // row or 1
    if all(slide.kernel == slide.stride == 1 for slide in slides):
        rows = steps[0]
    rows = -(-steps[0] // -(-steps[0] // rows))
    groups_at_once = _PATCH_ELEMENTS // (depth * rows * row) or 1
    images_at_once = groups_at_once // groups or 1
    kernel_axes = (slice(None),) * (1 + len(slides))
    for image in range(0, batch, images_at_once):
        for group in range(0, groups, groups_at_once):
            part = slice(image, image + images_at_once), slice(group, group + groups_at_once)
            for top in range(0, steps[0], rows):
                block = windows[(*part, *kernel_axes, slice(top, top + rows))]
                columns = np.ascontiguousarray(block).reshape(*block.shape[:2], depth, -1)
                out = target[(*part, slice(None), slice(top * row, (top + rows) * row))]
                product(matrices[part[1]], columns, out=out)
    return result


def by_channel(values: Array, rank: int) -> Array:
    """One value for each channel, shaped to broadcast over [N, C, ...] of this rank."""
    return values.reshape(values.size, *(1,) * (rank - 2))


class Convolution(Windowed, CubeOp):
    group: int = 1

    def check_kernel(self, data: Value, weights: Value) -> Shape:
        require_rank_from("the input", data, 3)
        require_rank("the weights", weights, data.rank)
        if self.kernel_shape:
            require_shape(
                f"with kernel_shape {list(self.kernel_shape)}, the weights",
                weights,
                weights.shape[:2] + self.kernel_shape,
            )
        return self.kernel_shape or weights.shape[2:]

    def convolved_shape(self, data: Value, weights: Value, bias: Value | None) -> Shape:
        kernel = self.check_kernel(data, weights)
        filters = weights.shape[0]
        divided("the number of filters", filters, self.group)
        if differ(data.shape[1], weights.shape[1] * self.group):
            raise ShapeError(
                f"the input {data} has {data.shape[1]} channels, but the weights {weights} with "
                f"group={self.group} take {weights.shape[1] * self.group}"
            )
        require_shape("the bias", bias, (filters,))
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
