"""Norms."""

from math import prod

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import Shape, normalize_axes, normalize_axis
from engines.ops.convolution import by_channel
from engines.ops.operands import require_choice, require_rank
from engines.ops.pooling import pooled
from engines.ops.rules import divided, require_broadcast, require_positive, require_shape
from engines.ops.windows import Slide


def as_rows(data: Array, axis: int) -> Array:
    """A matrix, each of whose rows holds the axes from `axis` on."""
    return data.reshape(prod(data.shape[:axis]), prod(data.shape[axis:]))


def inverse_rms(rows: Array, epsilon: float) -> Array:
    result: Array = 1 / np.sqrt(np.vecdot(rows, rows)[..., None] / rows.shape[-1] + epsilon)
    return result


def standardized(data: Array, axis: int, epsilon: float) -> tuple[Array, Array, Array]:
    """New data with mean 0 and variance 1 from `axis` on; the mean; the inverse deviation."""
    rows = as_rows(data, axis)
    mean = rows.sum(axis=1, keepdims=True) / rows.shape[1]
    centred = rows - mean
    inverse = inverse_rms(centred, epsilon)
    centred *= inverse
    kept = data.shape[:axis] + (1,) * len(data.shape[axis:])
    return centred.reshape(data.shape), mean.reshape(kept), inverse.reshape(kept)


def layer_norm(
    data: Array, scale: Array, bias: Array | None, axis: int, epsilon: float
) -> tuple[Array, Array, Array]:
    result, mean, inverse = standardized(data, axis, epsilon)
    result *= scale
    if bias is not None:
        result += bias
    return result, mean, inverse


def statistics_shape(data: Value, axis: int) -> Shape:
    axis = normalize_axis(axis, data.rank)
    return data.shape[:axis] + (1,) * (data.rank - axis)


@op
class LayerNormalization(Op):
    """Give the axes from `axis` on mean 0 and variance 1, then scale and shift them."""

    axis: int = -1
    epsilon: float = 1e-5
    stash_type: str | None = "float32"
    opsets = range(17, 1000)
    lane_cycles = 7

    def infer_dtype(self, data: Value, *_: Value | None) -> list[str]:
        stashed = self.stash_type or "float32"
        return [data.dtype, stashed, stashed]

    def infer_shape(self, data: Value, scale: Value, bias: Value | None = None) -> list[Shape]:
        require_broadcast(scale, "the scale", data.shape)
        require_broadcast(bias, "the bias", data.shape)
        return [data.shape, *[statistics_shape(data, self.axis)] * 2]

    def compute(self, data: Array, scale: Array, bias: Array | None = None) -> tuple[Array, ...]:
        return layer_norm(data, scale, bias, self.axis, self.epsilon)


@op
class BatchNormalization(Op):
    """Normalise each channel by a given mean and variance, or in training by the batch's."""

    epsilon: float = 1e-5
    momentum: float = 0.9
    training_mode: int = 0
    spatial: int = 1
    """Opset 7 and 8: with 0, each position of a channel has parameters of its own."""
    output_count: int = 1
    lane_cycles = 2

    @property
    def training(self) -> bool:
        """Before opset 14, asking for the statistics is what selects training."""
        return bool(self.training_mode) or self.output_count > 1

    def infer_dtype(
        self, data: Value, scale: Value, bias: Value, mean: Value, _: Value
    ) -> list[str]:
        return [data.dtype, *[mean.dtype] * 4]

    def infer_shape(self, data: Value, *parameters: Value) -> list[Shape]:
        require_rank(data, "the input", 1)
        shape = data.shape[1 : 2 if self.spatial else None] or (1,)
        for name, value in zip(("scale", "bias", "mean", "variance"), parameters, strict=True):
            require_shape(value, f"the {name}", shape)
        return [data.shape, *[shape] * 4]

    def compute(
        self, data: Array, scale: Array, bias: Array, mean: Array, variance: Array
    ) -> list[Array]:
        statistics = []
        if self.training:
            axes = (0, *range(2, data.ndim)) if self.spatial else 0
            seen = data.mean(axes).reshape(mean.shape), data.var(axes).reshape(mean.shape)
            for running, batch in zip((mean, variance), seen, strict=True):
                statistics.append(running * self.momentum + batch * (1 - self.momentum))
            statistics += seen
            mean, variance = seen
        factor = scale / np.sqrt(variance + self.epsilon)
        shift = bias - mean * factor
        if self.spatial:
            factor, shift = by_channel(factor, data.ndim), by_channel(shift, data.ndim)
        result = data * factor
        result += shift
        return [result, *statistics]


def _group_norm(data: Array, groups: int, scale: Array, bias: Array, epsilon: float) -> Array:
    """The scale and the bias have an entry for each channel, or one for each group."""
    if not data.size:
        return data
    result = standardized(data.reshape(len(data), groups, -1), 2, epsilon)[0]
    result = result.reshape(len(data), len(scale), -1)
    result *= scale[:, None]
    result += bias[:, None]
    return result.reshape(data.shape)


@op
class InstanceNormalization(Op):
    """Normalise each channel of each sample."""

    epsilon: float = 1e-5
    lane_cycles = 7

    def infer_shape(self, data: Value, scale: Value, bias: Value) -> Shape:
        require_rank(data, "the input", 3)
        require_shape(scale, "the scale", data.shape[1:2])
        require_shape(bias, "the bias", data.shape[1:2])
        return data.shape

    def compute(self, data: Array, scale: Array, bias: Array) -> Array:
        return _group_norm(data, data.shape[1], scale, bias, self.epsilon)


@op
class GroupNormalization(Op):
    """Normalise groups of channels. The scale and bias are by channel; in opset 18, by group."""

    num_groups: int
    epsilon: float = 1e-5
    ignored_attributes = ("stash_type",)
    lane_cycles = 7

    def infer_shape(self, data: Value, scale: Value, bias: Value) -> Shape:
        require_rank(data, "the input", 2)
        divided(data.shape[1], "the number of channels", self.num_groups)
        require_shape(scale, "the scale", data.shape[1:2], (self.num_groups,))
        require_shape(bias, "the bias", scale.shape)
        return data.shape

    def compute(self, data: Array, scale: Array, bias: Array) -> Array:
        return _group_norm(data, self.num_groups, scale, bias, self.epsilon)


@op
class LpNormalization(Op):
    """Divide by the 1-norm or the 2-norm along an axis. Zeros stay zeros."""

    axis: int = -1
    p: int = 2
    lane_cycles = 4

    def infer_shape(self, data: Value) -> Shape:
        require_choice("p", self.p, (1, 2))
        normalize_axis(self.axis, data.rank)
        return data.shape

    def compute(self, data: Array) -> Array:
        norm = np.linalg.norm(data, self.p, self.axis, keepdims=True)
        result: Array = data / np.where(norm == 0, 1, norm)
        return result


@op
class LRN(Op):
    """Divide each element by a power of the sum of squares over the channels around it."""

    size: int
    alpha: float = 1e-4
    beta: float = 0.75
    bias: float = 1.0
    lane_cycles = 12

    def infer_shape(self, data: Value) -> Shape:
        require_rank(data, "the input", 2)
        require_positive("size", self.size)
        return data.shape

    def compute(self, data: Array) -> Array:
        channels, space = data.shape[1], prod(data.shape[2:])
        before = min((self.size - 1) // 2, channels)
        after = min(self.size // 2, channels)
        across = Slide(channels, before + 1 + after, 1, 1, before, after, channels)
        squares = np.square(data).reshape(len(data), channels, space)
        sums = pooled(np.add, squares, [across, Slide(space, 1, 1, 1, 0, 0, space)])
        sums *= self.alpha / self.size
        sums += self.bias
        sums **= -self.beta
        result: Array = data * sums.reshape(data.shape)
        return result


@op
class MeanVarianceNormalization(Op):
    """Give the elements along some axes mean 0 and variance 1."""

    axes: tuple[int, ...] = (0, 2, 3)
    epsilon: float = 1e-9
    lane_cycles = 6

    def infer_shape(self, data: Value) -> Shape:
        normalize_axes(self.axes, data.rank)
        return data.shape

    def compute(self, data: Array) -> Array:
        if not data.size:
            return data
        centred = data - data.mean(self.axes or None, keepdims=True)
        deviation = np.sqrt(np.square(centred).mean(self.axes or None, keepdims=True))
        return np.asarray(centred / (deviation + self.epsilon))
