"""Softmax and its kin. Before opset 13 they work on all the axes from `axis` on, as one."""

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import Shape, normalize_axis
from engines.ops.normalization import as_rows

_SAFE_EXPONENT = 40.0
_SAFE_SUM = 1e-6


def _sums(data: Array, axis: int) -> Array:
    if axis in (-1, data.ndim - 1) and data.shape[-1] <= 4096:
        # BLAS adds up short rows several times as fast as numpy does.
        sums: Array = as_rows(data, -1) @ np.ones(data.shape[-1], data.dtype)
        return sums.reshape(*data.shape[:-1], 1)
    return np.asarray(data.sum(axis, keepdims=True))


def exponentials(data: Array, axis: int = -1) -> tuple[Array, Array]:
    """The numerators and denominators of a softmax, both new arrays."""
    # Finding and subtracting each row's maximum is most of the work, and is rarely needed.
    if data.max(initial=-np.inf) < _SAFE_EXPONENT:
        powers = np.exp(data)
        sums = _sums(powers, axis)
        if sums.min(initial=1) > _SAFE_SUM:
            return powers, sums
    powers = data - data.max(axis, keepdims=True, initial=np.finfo(data.dtype).min)
    np.exp(powers, out=powers)
    return powers, _sums(powers, axis)


def softmax(data: Array, axis: int = -1) -> Array:
    powers, sums = exponentials(data, axis)
    powers /= sums
    return powers


def _log_softmax(data: Array, axis: int) -> Array:
    shifted: Array = data - data.max(axis, keepdims=True, initial=-np.inf)
    # The largest term is 1. Leaving it out of the sum keeps a probability near 1 precise.
    powers = np.exp(shifted)
    if data.size:
        largest = data.argmax(axis, keepdims=True)
        np.put_along_axis(powers, largest, np.take_along_axis(powers, largest, axis) - 1, axis)
    shifted -= np.log1p(_sums(powers, axis))
    return shifted


def _hardmax(data: Array, axis: int) -> Array:
    result = np.zeros_like(data)
    if data.size:
        np.put_along_axis(result, data.argmax(axis, keepdims=True), 1, axis)
    return result


class _AlongAxis(Op):
    axis: int = -1
    opsets = range(13, 1000)
    lane_cycles = 8

    def infer_shape(self, data: Value) -> Shape:
        normalize_axis(self.axis, data.rank)
        return data.shape


class _FromAxis(_AlongAxis):
    axis: int = 1
    opsets = range(1, 13)


@op
class Softmax(_AlongAxis):
    """Turn scores into probabilities along an axis."""

    def compute(self, data: Array) -> Array:
        return softmax(data, self.axis)


@op
class FlatSoftmax(_FromAxis):
    """Turn scores into probabilities over all the axes from `axis` on."""

    op_name = "Softmax"

    def compute(self, data: Array) -> Array:
        return softmax(as_rows(data, self.axis)).reshape(data.shape)


@op
class LogSoftmax(_AlongAxis):
    """Give the logarithm of the softmax along an axis."""

    def compute(self, data: Array) -> Array:
        return _log_softmax(data, self.axis)


@op
class FlatLogSoftmax(_FromAxis):
    """Give the logarithm of the softmax over all the axes from `axis` on."""

    op_name = "LogSoftmax"

    def compute(self, data: Array) -> Array:
        return _log_softmax(as_rows(data, self.axis), 1).reshape(data.shape)


@op
class Hardmax(_AlongAxis):
    """Mark the first largest element along an axis with 1, and the others with 0."""

    lane_cycles = 3

    def compute(self, data: Array) -> Array:
        return _hardmax(data, self.axis)


@op
class FlatHardmax(_FromAxis):
    """Mark the first largest element over all the axes from `axis` on."""

    op_name = "Hardmax"
    lane_cycles = 3

    def compute(self, data: Array) -> Array:
        return _hardmax(as_rows(data, self.axis), 1).reshape(data.shape)
