"""Convolutions."""

from math import prod

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import op
from engines.ir.types import Shape, ShapeError
from engines.ops.matmul import CubeOp, Inputs, Outputs, Products, shape_at
from engines.ops.operands import require_rank
from engines.ops.rules import differ, divided, require_shape
from engines.ops.unfolding import convolve
from engines.ops.windows import Windowed, steps_of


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
