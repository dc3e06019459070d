"""Pools."""

from collections.abc import Sequence
from math import prod

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import UNKNOWN, Shape, ShapeError
from engines.ops.matmul import Inputs, Outputs
from engines.ops.operands import require_choice, require_rank
from engines.ops.rules import require_indices, require_positive, require_shape
from engines.ops.windows import Slide, Windowed, padded, steps_of, taps


def pooled(combine: np.ufunc, data: Array, slides: Sequence[Slide], fill: float = 0) -> Array:
    """Reduce each window. Axis by axis, that takes the sum of its sides and not their product."""
    data, last = padded(data, slides, fill), slides[-1]
    runs_over_rows = data.size > 0 and last.stride < min(last.kernel, 3)
    by_axis = slides[:-1] if runs_over_rows else slides
    for axis, slide in enumerate(by_axis, start=data.ndim - len(slides)):
        parts = [data[(slice(None),) * axis + (slide.tap(tap),)] for tap in range(slide.kernel)]
        data = _combined(combine, parts) if len(parts) > 1 else parts[0]
    if not runs_over_rows:
        return data
    # numpy is slow over short or strided rows. So reduce at every place, and pick the steps after.
    flat, result = data.reshape(-1), np.empty(data.shape, data.dtype)
    length = flat.size - last.span + 1
    parts = [flat[tap * last.dilation :][:length] for tap in range(last.kernel)]
    _combined(combine, parts, result.reshape(-1)[:length])
    return result[..., last.tap(0)]


def _combined(combine: np.ufunc, parts: Sequence[Array], out: Array | None = None) -> Array:
    result: Array = combine(parts[0], parts[1], out=out)
    for part in parts[2:]:
        combine(result, part, out=result)
    return result


def _lowest(dtype: np.dtype[np.generic]) -> float:
    return -np.inf if dtype.kind == "f" else int(np.iinfo(dtype.name).min)


class Pool(Windowed):
    ceil_mode: int = 0

    def infer_shape(self, data: Value) -> Shape:
        require_rank(data, "the input", 3)
        if not self.kernel_shape:
            raise ShapeError("kernel_shape needs an entry for each spatial axis")
        return data.shape[:2] + steps_of(self.slides_over(data.shape))

    def slides_over(self, shape: Shape) -> list[Slide]:
        return self.slides(shape[2:], self.kernel_shape, self.ceil_mode)

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        return self.lane_cycles * outputs[0].size * prod(self.kernel_shape)


@op
class MaxPool(Pool):
    """Give the largest element of each window, and where it lies in the flattened input."""

    storage_order: int = 0
    output_count: int = 1
    any_type = True

    def infer_dtype(self, data: Value) -> list[str]:
        require_choice("storage_order", self.storage_order, (0, 1))
        return [data.dtype, "int64"]

    def compute(self, data: Array) -> Array | tuple[Array, Array]:
        slides = self.slides_over(data.shape)
        largest = pooled(np.maximum, data, slides, _lowest(data.dtype))
        if self.output_count == 1:
            return largest
        places = np.arange(data.size).reshape(data.shape)
        if self.storage_order:
            reverse = range(data.ndim - 1, 1, -1)
            places = places.reshape(data.shape[:2] + data.shape[:1:-1]).transpose(0, 1, *reverse)
        places, values = padded(places, slides, -1), padded(data, slides)
        found = np.full(largest.shape, -1)
        for tap in taps(slides):
            value = values[tap]
            wins = (found < 0) & ((value == largest) | (value != value))
            np.copyto(found, places[tap], where=wins)
        return largest, found


@op
class AveragePool(Pool):
    """Give the mean of each window."""

    count_include_pad: int = 0

    def compute(self, data: Array) -> Array:
        slides = self.slides_over(data.shape)
        counts = np.ones((), data.dtype)
        for slide in slides:
            starts = np.arange(slide.steps) * slide.stride - slide.before
            places = starts[:, None] + np.arange(slide.kernel) * slide.dilation
            if self.count_include_pad:
                counted = places < slide.size + slide.after
            else:
                counted = (places >= 0) & (places < slide.size)
            counts = np.multiply.outer(counts, counted.sum(axis=1, dtype=data.dtype))
        result: Array = pooled(np.add, data, slides) / np.maximum(counts, 1)
        return result


@op
class LpPool(Pool):
    """Give the p-norm of each window."""

    p: int = 2
    lane_cycles = 3

    def infer_shape(self, data: Value) -> Shape:
        require_positive("p", self.p)
        return super().infer_shape(data)

    def compute(self, data: Array) -> Array:
        return pooled(np.add, np.abs(data) ** self.p, self.slides_over(data.shape)) ** (1 / self.p)


class GlobalPool(Op):
    def infer_shape(self, data: Value) -> Shape:
        require_rank(data, "the input", 2)
        return data.shape[:2] + (1,) * (data.rank - 2)


def _over_space(combine: np.ufunc, data: Array, initial: float) -> Array:
    result: Array = combine.reduce(data, tuple(range(2, data.ndim)), keepdims=True, initial=initial)
    return result


@op
class GlobalAveragePool(GlobalPool):
    """Give the mean of each channel."""

    def compute(self, data: Array) -> Array:
        return _over_space(np.add, data, 0) / prod(data.shape[2:])


@op
class GlobalMaxPool(GlobalPool):
    """Give the largest element of each channel."""

    any_type = True

    def compute(self, data: Array) -> Array:
        return _over_space(np.maximum, data, -np.inf)


@op
class GlobalLpPool(GlobalPool):
    """Give the p-norm of each channel."""

    p: int = 2
    lane_cycles = 3

    def infer_shape(self, data: Value) -> Shape:
        require_positive("p", self.p)
        return super().infer_shape(data)

    def compute(self, data: Array) -> Array:
        return _over_space(np.add, np.abs(data) ** self.p, 0) ** (1 / self.p)


@op
class MaxUnpool(Windowed):
    """Put the results of a MaxPool back where they came from, among zeros."""

    unit = "move"

    def infer_shape(self, data: Value, indices: Value, shape: Value | None = None) -> Shape:
        require_rank(data, "the input", 3)
        require_shape(indices, "the indices", data.shape)
        require_shape(shape, "output_shape", (data.rank,))
        natural = self._natural_shape(data.shape)
        if shape is None:
            return natural
        return shape.ints() if shape.known else (UNKNOWN,) * data.rank

    def compute(self, data: Array, indices: Array, shape: Array | None = None) -> Array:
        natural = self._natural_shape(data.shape)
        wanted = natural if shape is None else tuple(shape.tolist())
        result = np.zeros(wanted, data.dtype)
        require_indices(indices, "the indices", result.size)
        result.reshape(-1)[indices] = data
        return result

    def _natural_shape(self, shape: Shape) -> Shape:
        slides = self.settings(shape[2:], self.kernel_shape)
        return *shape[:2], *((s.size - 1) * s.stride + s.span - s.before - s.after for s in slides)
