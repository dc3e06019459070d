"""A product of dequantised tensors is a product of the integers, scaled afterwards."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from msgspec.structs import asdict

from engines.ir.dtypes import HALF_TYPES
from engines.ir.graph import Node, Value
from engines.ir.op import Op
from engines.ir.types import UNKNOWN_RANK
from engines.ops.contrib.qlinear import ContribDequantizeLinear, ContribQuantizeLinear
from engines.ops.convolution import Conv
from engines.ops.elementwise import Add, Mul, Sub
from engines.ops.integer_products import ConvInteger, MatMulInteger
from engines.ops.matmul import Gemm, MatMul, swapped
from engines.ops.movement import Transpose
from engines.ops.quantization import (
    DequantizeLinear,
    DequantizeTensor,
    QuantizeLinear,
    QuantizeTensor,
    Scaled,
)
from engines.ops.rules import all_inputs
from engines.ops.views import Flatten, Reshape, Squeeze, Unsqueeze
from engines.passes.no_ops import cast, reshape
from engines.passes.rewriting import Builder, rewriting_pass, rule

_DEEPEST_SUM = 2**31 // 255**2
"""How many products of bytes are sure to fit into int32."""
_MOST_MOVES = 4


class Quantized(NamedTuple):
    data: Value
    scale: Value
    zero_point: Value | None
    axis: int | None
    """The axis along which the scale varies, if it does."""


def _dequantized(build: Builder, value: Value, dtypes: Sequence[str]) -> Quantized | None:
    found = build.match(value, DequantizeLinear)
    if found is None or found[0].block_size:
        return None
    data, scale, zero_point = all_inputs(found[1].inputs, 3)
    if data.dtype not in dtypes or not scale.type.static or data.shape == UNKNOWN_RANK:
        return None
    if scale.type.size != 1:
        return Quantized(data, scale, zero_point, found[0].axis % data.rank)
    zero_point = zero_point and reshape(build, zero_point, ())
    return Quantized(data, reshape(build, scale, ()), zero_point, None)


def _transposed(build: Builder, side: Quantized, perm: Sequence[int]) -> Quantized:
    axis = None if side.axis is None else perm.index(side.axis)
    return side._replace(data=build(Transpose(tuple(perm)), side.data), axis=axis)


def _bytes_behind(build: Builder, value: Value, moves: int = _MOST_MOVES) -> Quantized | None:
    """The 8-bit form of a value, also where it was transposed or reshaped once dequantised."""
    found = build.match(value, Op)
    if (
        found
        and moves
        and isinstance(found[0], Transpose | Reshape | Flatten | Squeeze | Unsqueeze)
    ):
        move, (source, *settings) = found[0], found[1].operands
        side = _bytes_behind(build, source, moves - 1)
        if side and isinstance(move, Transpose):
            return _transposed(build, side, move.order(source.rank))
        if side and side.axis is None:
            return side._replace(data=build(move, side.data, *settings))
        return None
    return _dequantized(build, value, ("int8", "uint8"))


def _sides(build: Builder, node: Node) -> tuple[Quantized, Quantized] | None:
    """Both operands in 8 bits, the first with one scale."""
    right = _bytes_behind(build, node.operands[1])
    left = right and _bytes_behind(build, node.operands[0])
    if left and right and left.axis is None and right.data.type.static:
        return (left, right) if left.data.shape != UNKNOWN_RANK else None
    return None


def _real_bias(build: Builder, bias: Value) -> Value:
    """A constant int32 bias is no smaller than its floats, so it may as well be folded."""
    side = _dequantized(build, bias, ("int32",))
    if side is None or not side.data.constant or side.axis not in (None, bias.rank - 1):
        return cast(build, bias, "float32")
    whole = cast(build, side.data, "float32")
    if side.zero_point:
        whole = build(Sub(), whole, cast(build, side.zero_point, "float32"))
    return build(Mul(), whole, cast(build, side.scale, "float32"))


def _factor(build: Builder, left: Quantized, right: Quantized) -> Value:
    return build(Mul(), cast(build, left.scale, "float32"), cast(build, right.scale, "float32"))


def _scaled(build: Builder, sums: Value, factor: Value, bias: Value | None) -> Value:
    result = build(Mul(), cast(build, sums, "float32"), factor)
    result = build(Add(), result, bias) if bias else result
    # Sums and scales do not fit 16 bits, whatever type was asked for the product.
    for node in build.made:
        if node.hints.precision in HALF_TYPES:
            node.hints = node.hints._replace(precision=None)
    return cast(build, result, build.root.outputs[0].dtype)


@rule(Conv)
def integer_convolution(op: Conv, node: Node, build: Builder) -> Value | None:
    sides = _sides(build, node)
    if sides is None:
        return None
    data, weights = sides
    if weights.axis not in (None, 0) or prod(weights.data.shape[1:]) > _DEEPEST_SUM:
        return None
    factor, bias = _factor(build, data, weights), all_inputs(node.inputs, 3)[2]
    by_filter = weights.data.shape[:1] + (1,) * (weights.data.rank - 2)
    bias = bias and reshape(build, _real_bias(build, bias), by_filter)
    factor = factor if weights.axis is None else reshape(build, factor, by_filter)
    product = ConvInteger(**asdict(op))
    sums = build(product, data.data, weights.data, data.zero_point, weights.zero_point)
    return _scaled(build, sums, factor, bias)


@rule(MatMul, Gemm)
def integer_product(op: MatMul | Gemm, node: Node, build: Builder) -> Value | None:
    sides = _sides(build, node)
    if sides is None:
        return None
    (left, right), gemm = sides, op if isinstance(op, Gemm) else Gemm()
    if gemm.transA and left.data.rank > 1:
        left = _transposed(build, left, swapped(tuple(range(left.data.rank)), 1))
    if gemm.transB:
        right = _transposed(build, right, (1, 0))
    shape = right.data.shape
    if len(shape) < 2 or right.axis not in (None, len(shape) - 1) or shape[-2] > _DEEPEST_SUM:
        return None
    factor, bias = _factor(build, left, right), all_inputs(node.inputs, 3)[2]
    if gemm.alpha != 1:
        factor = build(Mul(), factor, build.constant(gemm.alpha, "float32"))
    bias = _real_bias(build, bias) if bias and gemm.beta else None
    if bias and gemm.beta != 1:
        bias = build(Mul(), bias, build.constant(gemm.beta, "float32"))
    sums = build(MatMulInteger(), left.data, right.data, left.zero_point, right.zero_point)
    return _scaled(build, sums, factor, bias)


@rule(QuantizeLinear, DequantizeLinear, ContribQuantizeLinear, ContribDequantizeLinear)
def one_scale(op: Scaled, node: Node, build: Builder) -> Value | None:
    """With one scale a conversion is elementwise, so that it can join its neighbour's kernel."""
    data, *parameters = node.operands
    if not data.type.static or any(
        p.shape not in ((), (1,)) or p.rank > data.rank for p in parameters
    ):
        return None
    kind = QuantizeTensor if isinstance(op, QuantizeLinear) else DequantizeTensor
    return build(kind(**asdict(op)), *node.inputs)


lower_quantized = rewriting_pass(
    "lower_quantized",
    "Runs products and convolutions of dequantised 8-bit tensors in integers.",
    [integer_convolution, integer_product, one_scale],
)
