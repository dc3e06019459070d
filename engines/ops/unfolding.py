"""A convolution as matrix products, over columns that are unfolded a cacheful at a time."""

from collections.abc import Sequence
from math import prod

import numpy as np

from engines.ir.blocks import CACHED_ELEMENTS, blocks
from engines.ir.dtypes import Array
from engines.ops.windows import Slide, padded, patches, steps_of, strided

_FEWEST_COLUMNS = 512
"""BLAS packs the filters anew for each product, which only this many columns repay."""
_MOST_UNFOLDED = 2 * CACHED_ELEMENTS


def convolve(data: Array, weights: Array, slides: Sequence[Slide], groups: int) -> Array:
    steps = steps_of(slides)
    if not (len(data) and weights.size and all(steps)):
        return np.zeros((len(data), len(weights), *steps), data.dtype)
    filters = weights.reshape(groups, len(weights) // groups, -1, slides[-1].kernel)
    result = np.empty((len(data), *filters.shape[:2], *steps), data.dtype)
    multiply = _shifting_products if _shifting_pays(filters, slides) else _unfolded_products
    multiply(padded(data, slides), filters, slides, result)
    return result.reshape(len(data), len(weights), *steps)


def _grouped_patches(data: Array, slides: Sequence[Slide], groups: int) -> Array:
    """A view as [N, groups, channels of each, *kernel, *steps]."""
    windows = patches(data, slides)
    return windows.reshape(len(data), groups, -1, *windows.shape[2:])


def _unfolded_products(data: Array, filters: Array, slides: Sequence[Slide], result: Array) -> None:
    """Each window becomes a column."""
    batch, groups, count, height, *inner = result.shape
    matrices, target = filters.reshape(groups, count, -1), result.reshape(batch, groups, count, -1)
    depth, row = matrices.shape[2], prod(inner)
    windows = _grouped_patches(data, slides, groups)
    limit = max(_MOST_UNFOLDED // depth, _FEWEST_COLUMNS) // row
    if all(slide.kernel == slide.stride == 1 for slide in slides):
        limit = max(limit, height)
    window_axes = (slice(None),) * (1 + len(slides))
    for images, some, rows in blocks((batch, groups, height), limit):
        block = windows[images, some, *window_axes, rows]
        columns = np.ascontiguousarray(block).reshape(*block.shape[:2], depth, -1)
        out = target[images, some, :, rows.start * row : rows.stop * row]
        np.matmul(matrices[some], columns, out=out)


def _shifting_pays(filters: Array, slides: Sequence[Slide]) -> bool:
    """With few filters in a group, unfolding costs as much as the product, or more."""
    (_, count, depth, width), last = filters.shape, slides[-1]
    if min(depth, width) == 1 or count > depth or 16 * count > prod(steps_of(slides)):
        return False
    # It multiplies at every place in a padded row, and not only at the steps.
    return bool(last.reach <= last.steps * (3 if count == 1 else 1.125))


def _shifting_products(data: Array, filters: Array, slides: Sequence[Slide], result: Array) -> None:
    """Leave the last axis folded: each of its taps gets a product, and those are added, shifted."""
    (batch, groups, count, height), (*outer, last) = result.shape[:4], slides
    depth, taps = filters.shape[2:]
    matrices = filters.transpose(0, 3, 1, 2).reshape(groups, taps * count, depth)
    unfolded = [*outer, last._replace(kernel=1, stride=1, steps=last.reach)]
    windows = _grouped_patches(data, unfolded, groups)
    limit = max(_MOST_UNFOLDED // max(depth, taps * count), _FEWEST_COLUMNS, 8 * last.span)
    window_axes, ones = (slice(None),) * (1 + len(slides)), np.ones(taps, data.dtype)
    row = prod(steps_of(unfolded)[1:])
    for images, some, rows in blocks((batch, groups, height), limit // row):
        read = slice(rows.start * last.stride, (rows.stop - 1) * last.stride + last.span)
        block = windows[images, some, *window_axes, rows if outer else read]
        stack, places = block.shape[:2], block.shape[-len(slides) :]
        columns = np.ascontiguousarray(block).reshape(*stack, depth, -1)
        products = (matrices[some] @ columns).reshape(*stack, taps, -1)
        # Sums that run over the end of a row are made too, and dropped.
        length, skew = products.shape[3] - last.span + 1, last.dilation * products.itemsize
        *pitches, tap_pitch, item = products.strides
        shifted = strided(products, (*stack, taps, length), (*pitches, tap_pitch + skew, item))
        sums = np.empty((*stack, count, *places), data.dtype)
        np.matmul(ones, shifted, out=sums.reshape(*stack, -1)[..., :length])
        out = result[images, some, :, rows]
        out[...] = sums[..., : out.shape[-1] * last.stride : last.stride]
