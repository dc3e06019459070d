"""Ops that today's ONNX does not have as we hold them, in terms of those that it does.

Any other op is written under its own name, with its fields as its attributes.
"""

from collections.abc import Callable, Mapping
from math import pi, prod
from typing import Any

import ml_dtypes
from msgspec.structs import asdict, replace

from engines.exporters import transformer_spellings as transformers
from engines.exporters.sketch import Inputs, Sketch, present
from engines.ir.dtypes import NUMPY_TYPES
from engines.ir.graph import Value
from engines.ir.op import Op
from engines.ir.types import UNKNOWN_RANK
from engines.ops import activations, movement, normalization, sampling, softmax
from engines.ops.contrib.fused import SimplifiedLayerNormalization
from engines.ops.elementwise import Add, Erf, Mul, Sub
from engines.ops.generators import Shape
from engines.ops.indexing import NonZero
from engines.ops.integer_products import ConvInteger, MatMulInteger
from engines.ops.layouts import TransData
from engines.ops.logic import IsInf, Where
from engines.ops.matmul import Gemm, MatMul, swapped
from engines.ops.narrowing import SaturatingCast
from engines.ops.ordering import TopK
from engines.ops.recognised import MaskedAttention, WideRotaryEmbedding
from engines.ops.regions import RoiAlign, UnshiftedRoiAlign
from engines.ops.resize import Resize, ResizeByScales, Upsample
from engines.ops.rules import all_inputs
from engines.ops.scatter import Scatter, ScatterElements
from engines.ops.spectra import DFT, STFT
from engines.ops.transformer import (
    Attention,
    RMSNormalization,
    RotaryEmbedding,
    ShortMaskAttention,
)
from engines.ops.unfit import Unfit
from engines.ops.views import Flatten, Identity, Reshape, Unsqueeze
from engines.ops.warping import GridSample

_GELU_OPSET = 20

Spelling = Callable[[Any, Inputs, int, Sketch], list[Value]]
"""From an op, its inputs and the number of its outputs, to those outputs."""


def spell(op: Op, inputs: Inputs, count: int, add: Sketch) -> list[Value]:
    spelling = SPELLINGS.get(type(op))
    return spelling(op, inputs, count, add) if spelling else add.add(op, inputs, count)


def _renamed(kind: type[Op]) -> Spelling:
    return lambda op, inputs, count, add: add.add(kind(**asdict(op)), inputs, count)


def _saturating_cast(op: SaturatingCast, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
    x = add.cast(present(inputs)[0], "float32")
    largest = float(ml_dtypes.finfo(NUMPY_TYPES[op.to]).max)
    bounds = (add.constant(bound, "float32") for bound in (-largest, largest))
    clipped = add(activations.Clip(), x, *bounds)
    return [add.cast(add(Where(), add(IsInf(), x), x, clipped), op.to)]


def _swish(op: activations.Swish, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
    (x,) = present(inputs)
    scaled = x if op.alpha == 1 else add(Mul(), x, add.constant(op.alpha, x.dtype))
    return [add(Mul(), x, add(activations.Sigmoid(), scaled))]


def _gelu(op: activations.Gelu, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
    (x,) = present(inputs)
    if add.may_use(_GELU_OPSET):
        return [add(op, x)]

    def times(value: Value, factor: float) -> Value:
        return add(Mul(), value, add.constant(factor, x.dtype))

    if op.approximate == "tanh":
        cubic = add(Add(), x, times(add(Mul(), add(Mul(), x, x), x), 0.044715))
        curve = add(activations.Tanh(), times(cubic, (2 / pi) ** 0.5))
    else:
        curve = add(Erf(), times(x, 0.5**0.5))
    return [add(Mul(), times(x, 0.5), add(Add(), curve, add.constant(1, x.dtype)))]


def _gemm(op: Gemm, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
    """Only the newest opset lets A be anything but a matrix."""
    a, b, c = all_inputs(inputs, 3)
    if a.rank == 2 or a.shape == UNKNOWN_RANK:
        return [add(op, *inputs)]
    sides = [
        add(movement.Transpose(swapped(tuple(range(side.rank)), 1)), side) if swap else side
        for side, swap in ((a, op.transA), (b, op.transB))
    ]
    terms = [
        term if factor == 1 else add(Mul(), term, add.constant(factor, a.dtype))
        for term, factor in ((add(MatMul(), *sides), op.alpha), (c if op.beta else None, op.beta))
        if term
    ]
    return [add(Add(), *terms)] if len(terms) > 1 else terms


def _integer_convolution(op: ConvInteger, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
    """ONNX Runtime takes one zero point for all filters."""
    x, weights, x_zero, zeros = all_inputs(inputs, 4)
    if zeros is None or zeros.type.size == 1 or not weights.type.static:
        return [add(op, *inputs)]
    values = zeros.constant.evaluate() if zeros.constant and zeros.constant.has_values else None
    if values is not None and (values == values[0]).all():
        return [add(op, x, weights, x_zero, add.constant(values[0], zeros.dtype))]
    ones = add(movement.Expand(), add.constant(1, weights.dtype), add.constant(weights.shape))
    by_filter = add.reshape(add.cast(zeros, "int32"), (*zeros.shape, *[1] * (weights.rank - 2)))
    excess = add(Mul(), add(op, x, ones, x_zero), by_filter)
    return [add(Sub(), add(op, x, weights, x_zero), excess)]


def _integer_product(op: MatMulInteger, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
    """A stack of matrices takes a row of zero points for each."""
    a, b, a_zero, zeros = all_inputs(inputs, 4)
    if zeros and zeros.type.size > 1 and b.rank > 2 and b.type.static:
        zeros = add(movement.Expand(), zeros, add.constant([*b.shape[:-2], 1, b.shape[-1]]))
    return [add(op, a, b, a_zero, zeros)]


def _gated(activation: type[Op]) -> Spelling:
    def gated(op: Op, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
        return [add(Mul(), *spell(activation(**asdict(op)), inputs[:1], 1, add), inputs[1])]

    return gated


def _flattened(kind: Callable[[], Op]) -> Spelling:
    def flattened(op: Any, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
        (x,) = present(inputs)
        if op.axis == -1 or (x.shape != UNKNOWN_RANK and op.axis == x.rank - 1):
            return [add(kind(), x)]
        rows = add(kind(), add(Flatten(op.axis), x))
        if x.type.static:
            return [add.reshape(rows, x.shape)]
        return [add(Reshape(allowzero=1), rows, add(Shape(), x))]

    return flattened


def _split(op: movement.Split, inputs: Inputs, count: int, add: Sketch) -> list[Value]:
    """It takes either the lengths or their number."""
    data, lengths = all_inputs(inputs, 2)
    if lengths is None or lengths.type.size == 0:
        return add.add(replace(op, num_outputs=count), [data], count)
    return add.add(replace(op, num_outputs=None), inputs, count)


def _as_list(position: int) -> Spelling:
    """For an input that we also take as a scalar."""

    def as_list(op: Op, inputs: Inputs, count: int, add: Sketch) -> list[Value]:
        given = present(inputs)
        if not given[position].shape:
            given[position] = add.reshape(given[position], (1,))
        return add.add(op, given, count)

    return as_list


def _upsample(op: Upsample, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
    """Its nearest element lies below on an axis that grows, and above on one that shrinks."""
    x, scales = present(inputs)
    parts = [("floor", scales)]
    if op.mode == "nearest" and op.op_name == "Resize":
        if not scales.known:
            raise add.refusal("Opset 10's Resize needs constant scales. Use a later opset.")
        factors = scales.array()
        sides = ("floor", factors.clip(min=1)), ("ceil", factors.clip(max=1))
        parts = [(m, add.constant(s, "float32")) for m, s in sides if (s != 1).any()] or parts
    for rounding, part in parts:
        x = add(Resize(**asdict(replace(op, nearest_mode=rounding))), x, None, part)
    return [x]


def _resize(op: Resize, inputs: Inputs, count: int, add: Sketch) -> list[Value]:
    if op.coordinate_transformation_mode == "tf_half_pixel_for_nn":
        raise add.refusal("Resize lost tf_half_pixel_for_nn with opset 13. Use a later opset.")
    settings = [None if value and value.type.size == 0 else value for value in inputs[1:]]
    return add.add(op, [inputs[0], *settings], count)


def _grid_sample(op: GridSample, inputs: Inputs, count: int, add: Sketch) -> list[Value]:
    return add.add(replace(op, mode=op.mode.removeprefix("bi")), inputs, count)


def _dft(op: DFT, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
    signal, length, axis = all_inputs(inputs, 3)
    return [add(replace(op, axis=-2), signal, length, axis or add.constant(op.axis))]


def _dropout(op: Op, inputs: Inputs, count: int, add: Sketch) -> list[Value]:
    data, *mask = add.add(sampling.Dropout(), inputs, count)
    dtype = data.dtype if isinstance(op, sampling.FloatMaskDropout) else "bool"
    return [data, *(add.cast(value, dtype) for value in mask)]


def _batch_norm(
    op: normalization.BatchNormalization, inputs: Inputs, count: int, add: Sketch
) -> list[Value]:
    x, *parameters = present(inputs)
    if count > 3 or not (op.spatial or (count == 1 and x.type.static)):
        raise add.refusal("BatchNormalization lost this form with opset 14. Use a later opset.")
    plain = replace(op, spatial=1, training_mode=int(op.training))
    if op.spatial:
        return add.add(plain, inputs, 3 if op.training else 1)[:count]
    channels = prod(x.shape[1:])
    flat = (add.reshape(parameter, (channels,)) for parameter in parameters)
    return [add.reshape(add(plain, add.reshape(x, (x.shape[0], channels)), *flat), x.shape)]


def _group_norm(
    op: normalization.GroupNormalization, inputs: Inputs, _: int, add: Sketch
) -> list[Value]:
    """Opset 18's scale and bias are by group."""
    x, *parameters = present(inputs)
    if x.type.static and parameters[0].shape != x.shape[1:2]:
        spread = add.constant([op.num_groups, x.shape[1] // op.num_groups])
        columns = (add.reshape(parameter, (op.num_groups, 1)) for parameter in parameters)
        parameters = [add.reshape(add(movement.Expand(), c, spread), x.shape[1:2]) for c in columns]
    return [add(op, x, *parameters)]


def _stft(op: STFT, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
    """ONNX wants the last axis of a real signal too."""
    signal = present(inputs)[0]
    if signal.rank == 2:
        signal = add(Unsqueeze(), signal, add.constant([2]))
    return [add(op, signal, *inputs[1:])]


def _unfit(op: Unfit, inputs: Inputs, _: int, add: Sketch) -> list[Value]:
    raise add.refusal(f"A branch was left out, as it does not fit the model's sizes. {op.reason}")


SPELLINGS: Mapping[type[Op], Spelling] = {
    SaturatingCast: _saturating_cast,
    activations.Swish: _swish,
    activations.SwiGLU: _gated(activations.Swish),
    activations.GeGLU: _gated(activations.Gelu),
    softmax.FlatSoftmax: _flattened(softmax.Softmax),
    softmax.FlatLogSoftmax: _flattened(softmax.LogSoftmax),
    softmax.FlatHardmax: _flattened(softmax.Hardmax),
    movement.Split: _split,
    Upsample: _upsample,
    ResizeByScales: _upsample,
    Resize: _resize,
    GridSample: _grid_sample,
    DFT: _dft,
    STFT: _stft,
    UnshiftedRoiAlign: _renamed(RoiAlign),
    Scatter: _renamed(ScatterElements),
    sampling.InferenceDropout: _dropout,
    sampling.FloatMaskDropout: _dropout,
    normalization.BatchNormalization: _batch_norm,
    normalization.GroupNormalization: _group_norm,
    Gemm: _gemm,
    ConvInteger: _integer_convolution,
    MatMulInteger: _integer_product,
    TransData: _renamed(Identity),
    Unfit: _unfit,
    TopK: _as_list(1),
    NonZero: _as_list(0),
    activations.Gelu: _gelu,
    RMSNormalization: transformers.rms_norm,
    SimplifiedLayerNormalization: transformers.rms_norm,
    RotaryEmbedding: transformers.rotary,
    WideRotaryEmbedding: transformers.wide_rotary,
    Attention: transformers.attention,
    ShortMaskAttention: transformers.attention,
    MaskedAttention: transformers.masked_attention,
}
