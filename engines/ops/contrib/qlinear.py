"""Ops on quantised tensors: each dequantises, applies a float op and quantises the result."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from msgspec.structs import asdict

from engines.ir.dtypes import Array, dtype_of
from engines.ir.graph import Value
from engines.ir.op import Op
from engines.ir.types import Shape, ShapeError, broadcast
from engines.ops.activations import LeakyRelu, Sigmoid
from engines.ops.contrib.declaration import BYTES, declared
from engines.ops.elementwise import Add, Mul
from engines.ops.movement import Concat
from engines.ops.operands import require_rank, require_single
from engines.ops.pooling import AveragePool, GlobalAveragePool
from engines.ops.quantization import DequantizeLinear, QuantizeLinear, dequantize, round_to
from engines.ops.rules import all_inputs
from engines.ops.softmax import FlatSoftmax, Softmax
from engines.ops.views import Identity

_QUANTIZED = ("int4", "uint4", "int8", "uint8", "int16", "uint16")
_UNARY = "X X_scale:float32 X_zero_point? Y_scale:float32 Y_zero_point? -> Y"
_BINARY = (
    "A A_scale:float32 A_zero_point? B B_scale:float32 B_zero_point? "
    "C_scale:float32 C_zero_point? -> C"
)


@declared("QuantizeLinear", "x y_scale y_zero_point:Q? -> y:Q", Q=_QUANTIZED)
class ContribQuantizeLinear(QuantizeLinear):
    """QuantizeLinear, with 4-bit and 16-bit types at any opset."""


@declared("DequantizeLinear", "x:Q x_scale x_zero_point:Q? -> y", Q=(*_QUANTIZED, "int32"))
class ContribDequantizeLinear(DequantizeLinear):
    """DequantizeLinear, with 4-bit and 16-bit types at any opset."""


class Requantizing(Op):
    """The inputs are each operand with its scale and zero point, then those of the result."""

    operand_count: ClassVar[int] = 1
    any_type = True  # The bytes are only cast. The arithmetic is float32, which every unit has.
    lane_cycles = 8

    def inner(self) -> Op:
        """The op on real numbers."""
        return Identity()

    def arranged(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        return all_inputs(inputs, 3 * self.operand_count + 2)

    def infer_dtype(self, *inputs: Value | None) -> str:
        return str(self.arranged(inputs)[0].dtype)

    def infer_shape(self, *inputs: Value | None) -> Shape | list[Shape]:
        *operands, scale, zero = self.arranged(inputs)
        for parameter in *operands[1::3], *operands[2::3], scale, zero:
            require_single(parameter, "a scale or zero point")
        return self.real_shape(*operands[::3])

    def compute(self, *inputs: Array | None) -> Array:
        arranged = self.arranged(inputs)
        *operands, scale, zero = (
            each.reshape(()) if each is not None and (at % 3 or at == len(arranged) - 2) else each
            for at, each in enumerate(arranged)
        )
        real = self.real(*map(dequantize, operands[::3], operands[1::3], operands[2::3]))
        return round_to(real / scale, zero, dtype_of(operands[0]))

    def real_shape(self, *operands: Value) -> Shape | list[Shape]:
        return self.inner().infer_shape(*operands)

    def real(self, *operands: Array) -> Array:
        return np.asarray(self.inner().compute(*operands))


@declared("QLinearAdd", _BINARY, T=BYTES)
class QLinearAdd(Requantizing):
    """Add quantised tensors."""

    operand_count = 2
    elementwise = True

    def inner(self) -> Op:
        return Add()


@declared("QLinearMul", _BINARY, T=BYTES)
class QLinearMul(QLinearAdd):
    """Multiply quantised tensors."""

    def inner(self) -> Op:
        return Mul()


@declared("QLinearSigmoid", _UNARY, T=BYTES)
class QLinearSigmoid(Requantizing):
    """Apply Sigmoid to a quantised tensor."""

    def inner(self) -> Op:
        return Sigmoid()


@declared("QLinearLeakyRelu", _UNARY, T=BYTES)
class QLinearLeakyRelu(Requantizing):
    """Apply LeakyRelu to a quantised tensor."""

    alpha: float = 0.01

    def inner(self) -> Op:
        return LeakyRelu(self.alpha)


@declared("QLinearSoftmax", _UNARY, T=BYTES)
class QLinearSoftmax(Requantizing):
    """Apply the Softmax of an opset to a quantised tensor."""

    opset: int
    axis: int = -1
    lane_cycles = 14

    def inner(self) -> Op:
        return Softmax(self.axis) if self.opset in Softmax.opsets else FlatSoftmax(self.axis)


@declared(
    "QLinearConcat", "Y_scale:float32 Y_zero_point inputs:V* -> Y", T=BYTES, V=("float32", *BYTES)
)
class QLinearConcat(Requantizing):
    """Join quantised tensors, each of which comes with its scale and zero point."""

    axis: int

    def inner(self) -> Op:
        return Concat(self.axis)

    def arranged(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        if len(inputs) % 3 != 2:
            raise ShapeError("each tensor must be followed by its scale and its zero point")
        return *inputs[2:], *inputs[:2]


@declared(
    "QLinearWhere",
    "condition:bool X x_scale:float32 x_zero_point Y y_scale:float32 y_zero_point "
    "z_scale:float32 z_zero_point -> Z",
    T=BYTES,
)
class QLinearWhere(Requantizing):
    """Choose between the elements of two quantised tensors."""

    def arranged(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        # The condition passes as a last operand, with any scale and no zero point.
        return *inputs[1:7], inputs[0], inputs[7], None, *inputs[7:]

    def real_shape(self, *operands: Value) -> Shape:
        return broadcast(*(operand.shape for operand in operands))

    def real(self, *operands: Array) -> Array:
        return np.where(operands[2], operands[0], operands[1])


@declared("QLinearGlobalAveragePool", _UNARY, T=BYTES)
class QLinearGlobalAveragePool(Requantizing):
    """Give the mean of each channel of a quantised tensor."""

    channels_last: int = 0

    def inner(self) -> Op:
        return GlobalAveragePool()

    def real_shape(self, *operands: Value) -> Shape:
        (data,) = operands
        require_rank(data, "the input", 3)
        first, *rest = data.shape
        seen = (first, rest[-1], *rest[:-1]) if self.channels_last else data.shape
        shape = self.inner().infer_shape(Value(data.name, data.type._replace(shape=seen)))
        assert isinstance(shape, tuple)
        return (first, *shape[2:], shape[1]) if self.channels_last else shape

    def real(self, *operands: Array) -> Array:
        channels = -1 if self.channels_last else 1
        return np.moveaxis(super().real(np.moveaxis(operands[0], channels, 1)), 1, channels)


@declared("QLinearAveragePool", _UNARY, T=BYTES)
class QLinearAveragePool(QLinearGlobalAveragePool):
    """Give the mean of each window of a quantised tensor."""

    auto_pad: str = "NOTSET"
    ceil_mode: int = 0
    count_include_pad: int = 0
    kernel_shape: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()

    def inner(self) -> Op:
        return AveragePool(
            **{name: v for name, v in asdict(self).items() if name != "channels_last"}
        )
