"""Activations, norms and products that ONNX Runtime has fused with their neighbours."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op
from engines.ir.types import UNKNOWN, Shape, ShapeError
from engines.ops.activations import Swish
from engines.ops.contrib.declaration import FLOATS, declared
from engines.ops.convolution import Conv
from engines.ops.matmul import (
    CubeOp,
    Gemm,
    Inputs,
    Outputs,
    Products,
    multiply,
    product_shape,
    products_of,
    shape_at,
    swapped,
)
from engines.ops.normalization import LayerNormalization, layer_norm, statistics_shape
from engines.ops.operands import require_rank
from engines.ops.recurrent import activations_named
from engines.ops.rules import all_inputs, require_broadcast, require_shape
from engines.ops.special import gelu
from engines.ops.transformer import RMSNormalization, rms_norm, rows_at


class BiasedGelu(Op):
    elementwise = True
    lane_cycles = 13
    approximate: ClassVar[bool] = False

    def infer_shape(self, data: Value, bias: Value | None = None) -> Shape:
        require_shape(bias, "the bias", data.shape[-1:])
        return data.shape

    def compute(self, data: Array, bias: Array | None = None) -> Array:
        return gelu(data if bias is None else data + bias, approximate=self.approximate)


@declared("Gelu", "X -> Y")
class ContribGelu(BiasedGelu):
    """x times the normal distribution function of x."""


@declared("BiasGelu", "A B -> C")
class BiasGelu(BiasedGelu):
    """Add a bias, then apply Gelu."""


@declared("FastGelu", "X bias? -> Y")
class FastGelu(BiasedGelu):
    """Add a bias, then apply the approximation of Gelu by tanh."""

    approximate = True


@declared("QuickGelu", "X -> Y")
class QuickGelu(Swish):
    """x * sigmoid(alpha * x)"""

    alpha: float = 1.702


@declared(
    "SimplifiedLayerNormalization",
    "X scale:V -> Y:V inv_std_var:U?",
    domain="",
    U=FLOATS,
    V=FLOATS,
)
class SimplifiedLayerNormalization(RMSNormalization):
    """RMSNormalization, which can also give the inverse of each root mean square."""


@declared("LayerNormalization", "X Scale B? -> Y Mean:U? InvStdDev:U?", domain="", U=FLOATS)
class EarlyLayerNormalization(LayerNormalization):
    """LayerNormalization, which ONNX Runtime writes into models of the opsets before ONNX's."""

    opsets = range(1, 17)

    def specialized(self) -> Op:
        return LayerNormalization(self.axis, self.epsilon, self.stash_type)


_SKIP_OUTPUTS = "output mean:float32? inv_std_var:float32? input_skip_bias_sum?"


class SkipNorm(Op):
    epsilon: float = 1e-12
    library = "transformer"

    def infer_dtype(self, data: Value, *_: Value | None) -> list[str]:
        return [data.dtype, "float32", "float32", data.dtype]

    def infer_shape(self, data: Value, skip: Value, *by_feature: Value | None) -> list[Shape]:
        require_rank(data, "the input", 2, 3)
        require_broadcast(skip, "skip", data.shape)
        for parameter in by_feature:
            require_shape(parameter, "a scale or bias", data.shape[-1:])
        return [data.shape, *[statistics_shape(data, -1)] * 2, data.shape]


def _total(data: Array, skip: Array, bias: Array | None) -> Array:
    total: Array = data + skip
    if bias is not None:
        total += bias
    return total


@declared("SkipLayerNormalization", f"input skip gamma beta? bias? -> {_SKIP_OUTPUTS}")
class SkipLayerNormalization(SkipNorm):
    """Add a residual and a bias, then apply LayerNormalization."""

    lane_cycles = 9

    def compute(self, *inputs: Array | None) -> tuple[Array, ...]:
        data, skip, scale, shift, bias = all_inputs(inputs, 5)
        total = _total(data, skip, bias)
        return *layer_norm(total, scale, shift, -1, self.epsilon), total


@declared("SkipSimplifiedLayerNormalization", f"input skip gamma bias? -> {_SKIP_OUTPUTS}")
class SkipSimplifiedLayerNormalization(SkipNorm):
    """Add a residual and a bias, then apply RMSNormalization."""

    lane_cycles = 6

    def compute(self, *inputs: Array | None) -> tuple[Array, ...]:
        data, skip, scale, bias = all_inputs(inputs, 4)
        total = _total(data, skip, bias)
        result, inverse = rms_norm(total, scale, -1, self.epsilon)
        return result, np.zeros_like(inverse), inverse, total


@declared(
    "EmbedLayerNormalization",
    "input_ids:int32 segment_ids:int32? word_embedding position_embedding segment_embedding? "
    "gamma beta mask:int32? position_ids:int32? -> output mask_index:int32? embedding_sum?",
)
class EmbedLayerNormalization(Op):
    """Add up the embeddings of words, positions and segments, and normalise them."""

    epsilon: float = 1e-12
    mask_index_type: int = 1
    library = "transformer"
    lane_cycles = 12

    def infer_dtype(self, *inputs: Value) -> list[str]:
        return [inputs[2].dtype, "int32", inputs[2].dtype]

    def infer_shape(self, *inputs: Value | None) -> list[Shape]:
        ids, segments, words, places, kinds, scale, shift, mask, positions = all_inputs(inputs, 9)
        require_rank(ids, "input_ids", 2, 2)
        require_rank(words, "word_embedding", 2, 2)
        if (segments is None) != (kinds is None):
            raise ShapeError("segment_ids and segment_embedding must be given together")
        require_shape(segments, "segment_ids", ids.shape)
        require_shape(mask, "the mask", ids.shape)
        require_broadcast(positions, "position_ids", ids.shape)
        for table, parameter in (places, scale), (kinds, shift):
            require_shape(table, "an embedding", (UNKNOWN, words.shape[1]))
            require_shape(parameter, "a scale or bias", words.shape[1:])
        shape = *ids.shape, words.shape[1]
        return [shape, ids.shape[:1], shape]

    def compute(self, *inputs: Array | None) -> tuple[Array, ...]:
        ids, segments, words, places, kinds, scale, shift, mask, positions = all_inputs(inputs, 9)
        total = rows_at(words, ids, "input_ids")
        positions = np.arange(ids.shape[1]) if positions is None else positions
        total += rows_at(places, positions, "the positions")
        if segments is not None:
            total += rows_at(kinds, segments, "segment_ids")
        lengths = np.zeros(len(ids)) if mask is None else (mask == 1).sum(axis=1)
        return layer_norm(total, scale, shift, -1, self.epsilon)[0], lengths, total


def _moved(shape: Shape, batch_second: int, swap: int) -> Shape:
    if batch_second and len(shape) > 2:
        shape = (*shape[1:-1], shape[0], shape[-1])
    return swapped(shape, swap)


@declared("FusedMatMul", "A B -> Y")
class FusedMatMul(CubeOp):
    """Multiply matrices that may each be transposed first, and scale the result."""

    alpha: float = 1.0
    transA: int = 0
    transB: int = 0
    transBatchA: int = 0
    transBatchB: int = 0

    def infer_shape(self, a: Value, b: Value) -> Shape:
        return product_shape(*self.reordered(a.shape, b.shape))

    def compute(self, a: Array, b: Array) -> Array:
        a_axes, b_axes = self.reordered(tuple(range(a.ndim)), tuple(range(b.ndim)))
        result = multiply(a.transpose(a_axes), b.transpose(b_axes))
        result *= self.alpha
        return result

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        return products_of(*self.reordered(shape_at(inputs, 0), shape_at(inputs, 1)))

    def reordered(self, a: Shape, b: Shape) -> tuple[Shape, Shape]:
        return _moved(a, self.transBatchA, self.transA), _moved(b, self.transBatchB, self.transB)


def _activated(name: str, parameters: Sequence[float]) -> Callable[[Array], Array]:
    if name == "Clip" and len(parameters) == 2:
        return lambda data: data.clip(parameters[0], parameters[1])
    return activations_named([name], parameters[:1], parameters[1:])[0] if name else np.asarray


@declared("FusedConv", "X W B? Z? -> Y")
class FusedConv(Conv):
    """Convolve, add a residual and apply an activation."""

    activation: str = ""
    activation_params: tuple[float, ...] = ()
    lane_cycles = 3

    def infer_shape(self, *inputs: Any, **_: Any) -> Shape:
        _activated(self.activation, self.activation_params)
        shape = super().infer_shape(*inputs[:3])
        require_shape(all_inputs(inputs, 4)[3], "Z", shape)
        return shape

    def compute(self, *inputs: Any, **_: Any) -> Array:
        result, residual = super().compute(*inputs[:3]), all_inputs(inputs, 4)[3]
        if residual is not None:
            result += residual
        return _activated(self.activation, self.activation_params)(result)


@declared("FusedGemm", "A B C? -> Y")
class FusedGemm(Gemm):
    """Gemm, then an activation."""

    activation: str = ""
    activation_alpha: float | None = None
    activation_beta: float | None = None
    lane_cycles = 3

    def infer_dtype(self, a: Value, *_: Value | None) -> str:
        self._activation()
        return a.dtype

    def compute(self, a: Array, b: Array, c: Array | None = None) -> Array:
        return self._activation()(super().compute(a, b, c))

    def _activation(self) -> Callable[[Array], Array]:
        given = self.activation_alpha, self.activation_beta
        return _activated(self.activation, [each for each in given if each is not None])
