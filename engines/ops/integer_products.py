"""Matrix products and convolutions of 8-bit integers, which add up exactly in 32 bits."""

from math import prod

import numpy as np

from engines.ir.dtypes import INTEGER_TYPES, Array, dtype_of
from engines.ir.graph import Value
from engines.ir.op import op
from engines.ir.types import Shape
from engines.ops.convolution import Convolution, by_channel
from engines.ops.matmul import (
    CubeOp,
    Inputs,
    Outputs,
    Products,
    multiply,
    product_shape,
    products_of,
    shape_at,
)
from engines.ops.normalization import as_rows
from engines.ops.operands import require_single
from engines.ops.quantization import centred, limits_of, round_to
from engines.ops.rules import all_inputs, require_broadcast, require_shape
from engines.ops.unfolding import convolve

_EXACT_IN_FLOAT32 = 2**24


def _largest(data: Array, zero_point: Array | None) -> float:
    """How far an element of this type can lie from the zero point."""
    low, high = limits_of(dtype_of(data))
    if zero_point is None or not zero_point.size:
        return max(-low, high)
    return max(float(zero_point.max()) - low, high - float(zero_point.min()))


def _exact_depth(a: Array, a_zero: Array | None, b: Array, b_zero: Array | None) -> int:
    """How many products float32 can add up without rounding."""
    return int(_EXACT_IN_FLOAT32 // (_largest(a, a_zero) * _largest(b, b_zero)))


def _exact_product(depth: int, a: Array, b: Array) -> Array:
    """Multiply whole numbers with float BLAS, which is far faster than any integer loop."""
    total = multiply(a[..., :depth], b[..., :depth, :]).astype(np.int32)
    for start in range(depth, a.shape[-1], depth):
        part = slice(start, start + depth)
        total += multiply(a[..., part], b[..., part, :]).astype(np.int32)
    return total


def _sums_stay_exact(data: Array, filters: Array) -> bool:
    """No part of a dot product exceeds the lengths of its two vectors, multiplied."""
    rows, pixels = as_rows(filters, 1), data.reshape(*data.shape[:2], prod(data.shape[2:]))
    of_filter = float(np.vecdot(rows, rows).max(initial=0))
    of_pixel = float(np.einsum("ncp,ncp->np", pixels, pixels).max(initial=0))
    # The margin covers the rounding of these sums themselves.
    return of_filter * of_pixel * prod(filters.shape[2:]) < 0.9 * _EXACT_IN_FLOAT32**2


def by_row(parameter: Array) -> Array:
    """A scale or zero point of the left matrix, where a list has an entry for each row."""
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter[:, None] if parameter.ndim == 1 else parameter


def by_column(parameter: Array) -> Array:
    return parameter.reshape(()) if parameter.size == 1 else parameter


def integer_matmul(a: Array, a_zero: Array | None, b: Array, b_zero: Array | None) -> Array:
    left = centred(a, None if a_zero is None else by_row(a_zero))
    right = centred(b, None if b_zero is None else by_column(b_zero))
    if not {dtype_of(a), dtype_of(b)} <= INTEGER_TYPES:
        return multiply(left, right)
    depth = _exact_depth(a, a_zero, b, b_zero)
    if right.ndim == 1:
        return _exact_product(depth, left, right[:, None])[..., 0]
    return _exact_product(depth, left, right)


def rescaled(sums: Array, factor: Array) -> Array:
    result = sums.astype(np.float32)
    result *= factor
    return result


def real_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array | None,
    b: Array,
    b_scale: Array,
    b_zero: Array | None,
    bias: Array | None,
) -> Array:
    """The product of two quantised matrices, in floats."""
    result = rescaled(integer_matmul(a, a_zero, b, b_zero), by_row(a_scale) * by_column(b_scale))
    if bias is not None:
        result += bias
    return result


def quantized_product_shape(
    a: Value, of_a: tuple[Value | None, ...], b: Value, of_b: tuple[Value | None, ...]
) -> Shape:
    """The shape of a product whose sides come with scales or zero points."""
    shape = product_shape(a.shape, b.shape)
    for side, parameters, each in ("A", of_a, (*a.shape[:-1], 1)), ("B", of_b, _columns(b.shape)):
        what = f"a scale or zero point of {side}"
        for parameter in parameters:
            if side == "A" and parameter is not None and parameter.rank == 1:
                require_shape(parameter, what, (1,), a.shape[-2:-1])
            else:
                require_broadcast(parameter, what, each)
    return shape


def _columns(shape: Shape) -> Shape:
    return (*shape[:-2], 1, shape[-1]) if len(shape) > 1 else (1,)


class IntegerProduct(CubeOp):
    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        return products_of(*(shape_at(inputs, index) for index in self.cube_inputs))


@op
class MatMulInteger(IntegerProduct):
    """Multiply 8-bit matrices, less their zero points, into int32."""

    def infer_dtype(self, *_: Value | None) -> str:
        return "int32"

    def infer_shape(
        self, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
    ) -> Shape:
        return quantized_product_shape(a, (a_zero,), b, (b_zero,))

    def compute(
        self, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
    ) -> Array:
        return integer_matmul(a, a_zero, b, b_zero)


@op
class QLinearMatMul(IntegerProduct):
    """Multiply quantised matrices, and quantise the result."""

    cube_inputs = (0, 3)
    lane_cycles = 4

    def infer_dtype(self, *inputs: Value) -> str:
        return inputs[7].dtype

    def infer_shape(self, *inputs: Value) -> Shape:
        require_single(inputs[6], "the result's scale")
        require_single(inputs[7], "the result's zero point")
        return quantized_product_shape(inputs[0], inputs[1:3], inputs[3], inputs[4:6])

    def compute(self, *inputs: Array) -> Array:
        a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
        factor = by_row(a_scale) * by_column(b_scale) / scale.reshape(())
        sums = integer_matmul(a, a_zero, b, b_zero)
        return round_to(rescaled(sums, factor), zero.reshape(()), dtype_of(zero))


class IntegerConvolution(Convolution):
    def check_parameters(
        self,
        of_data: tuple[Value | None, ...],
        weights: Value,
        of_weights: tuple[Value | None, ...],
    ) -> None:
        for parameter in of_data:
            require_single(parameter, "a scale or zero point of the input or the result")
        for parameter in of_weights:
            what = "a scale or zero point of the weights"
            require_shape(parameter, what, (), (1,), weights.shape[:1])

    def sums(self, data: Array, zero: Array | None, weights: Array, w_zero: Array | None) -> Array:
        image = centred(data, None if zero is None else zero.reshape(()))
        filters = centred(weights, None if w_zero is None else by_channel(w_zero, weights.ndim + 1))
        slides = self.slides(data.shape[2:], weights.shape[2:])
        is_shallow = prod(weights.shape[1:]) <= _exact_depth(data, zero, weights, w_zero)
        if is_shallow or _sums_stay_exact(image, filters):
            return convolve(image, filters, slides, self.group).astype(np.int32)
        sums = convolve(image.astype(np.float64), filters.astype(np.float64), slides, self.group)
        return sums.astype(np.int64).astype(np.int32)  # As an int32 sum would, it wraps around.


@op
class ConvInteger(IntegerConvolution):
    """Convolve 8-bit data with 8-bit filters, less their zero points, into int32."""

    def infer_dtype(self, *_: Value | None) -> str:
        return "int32"

    def infer_shape(
        self, data: Value, weights: Value, zero: Value | None = None, w_zero: Value | None = None
    ) -> Shape:
        self.check_parameters((zero,), weights, (w_zero,))
        return self.convolved_shape(data, weights, None)

    def compute(
        self, data: Array, weights: Array, zero: Array | None = None, w_zero: Array | None = None
    ) -> Array:
        return self.sums(data, zero, weights, w_zero)


@op
class QLinearConv(IntegerConvolution):
    """Convolve quantised data with quantised filters, add an int32 bias and quantise."""

    cube_inputs = (0, 3)
    lane_cycles = 5

    def infer_dtype(self, *inputs: Value) -> str:
        return inputs[7].dtype

    def infer_shape(self, *inputs: Value) -> Shape:
        self.check_parameters(inputs[1:3] + inputs[6:8], inputs[3], inputs[4:6])
        return self.convolved_shape(inputs[0], inputs[3], all_inputs(inputs, 9)[8])

    def compute(self, *inputs: Array) -> Array:
        data, data_scale, data_zero, weights, w_scale, w_zero, scale, zero = inputs[:8]
        bias = all_inputs(inputs, 9)[8]
        sums = self.sums(data, data_zero, weights, w_zero)
        if bias is not None:
            sums += by_channel(bias, sums.ndim)
        factor = data_scale.reshape(()) * by_channel(w_scale, sums.ndim) / scale.reshape(())
        return round_to(rescaled(sums, factor), zero.reshape(()), dtype_of(zero))
