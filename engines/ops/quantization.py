"""Conversions between real numbers and their quantised form."""

from functools import cache

import ml_dtypes
import numpy as np

from engines.ir.dtypes import INTEGER_TYPES, NUMPY_TYPES, Array, dtype_of
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import UNKNOWN, Shape, ShapeError, normalize_axis
from engines.ops.operands import require_choice, require_single
from engines.ops.rules import differ, require_shape

_REAL_TYPES = ("float32", "float16", "bfloat16")
_QUANTIZED_TYPES = tuple(
    name for name in NUMPY_TYPES if name in ("int16", "uint16") or NUMPY_TYPES[name].itemsize == 1
    if name not in ("bool", "float8_e8m0fnu")
)  # fmt: skip


@cache
def limits_of(dtype: str) -> tuple[float, float]:
    describe = ml_dtypes.iinfo if dtype in INTEGER_TYPES else ml_dtypes.finfo
    info = describe(NUMPY_TYPES[dtype])
    return float(info.min), float(info.max)


def round_to(scaled: Array, zero_point: Array | None, dtype: str, saturate: bool = True) -> Array:
    """Quantise float values that are already divided by their scale. They are overwritten."""
    scaled = np.asarray(scaled)
    if dtype in INTEGER_TYPES:
        np.rint(scaled, out=scaled)
    if zero_point is not None and np.count_nonzero(shift := zero_point.astype(np.float32)):
        scaled += shift
    if saturate or not dtype.startswith("float8"):
        scaled.clip(*limits_of(dtype), out=scaled)
    return scaled.astype(NUMPY_TYPES[dtype])


def centred(data: Array, zero_point: Array | None) -> Array:
    """Quantised values less their zero point, as a new float32 array."""
    result = data.astype(np.float32)
    if zero_point is not None and np.count_nonzero(shift := zero_point.astype(np.float32)):
        result -= shift
    return result


def dequantize(data: Array, scale: Array, zero_point: Array | None) -> Array:
    result = centred(data, zero_point)
    result *= scale.astype(np.float32)
    return result


class Scaled(Op):
    """An op with one scale for the tensor, for each index of an axis, or for each block of it."""

    axis: int = 1
    block_size: int = 0
    output_dtype: str | None = None

    def infer_shape(self, data: Value, scale: Value, zero_point: Value | None = None) -> Shape:
        if self.block_size < 0:
            raise ShapeError(f"block_size must not be negative, but is {self.block_size}")
        if scale.rank <= 1 and not differ(scale.type.size, 1):
            if scale.type.size is not UNKNOWN:
                require_single(zero_point, "with one scale, the zero point")
            return data.shape
        axis = normalize_axis(self.axis, data.rank)
        wanted = data.shape[axis : axis + 1]
        if self.block_size:
            blocks = -(-data.shape[axis] // self.block_size)
            wanted = (*data.shape[:axis], blocks, *data.shape[axis + 1 :])
        require_shape(scale, f"for {data} along axis {axis}, the scale", wanted)
        require_shape(zero_point, "the zero point", wanted)
        return data.shape

    def spread(self, parameter: Array, shape: Shape) -> Array:
        """A scale or a zero point, made to broadcast over data of this shape."""
        if parameter.size == 1:
            return parameter.reshape(())
        axis = self.axis % len(shape)
        if self.block_size:
            return parameter.take(np.arange(shape[axis]) // self.block_size, axis)
        return parameter.reshape(parameter.size, *(1,) * (len(shape) - axis - 1))


@op
class QuantizeLinear(Scaled):
    """Divide by a scale, round, add a zero point and saturate."""

    saturate: int = 1
    precision: str | None = None
    exact_types = True
    lane_cycles = 4

    def infer_dtype(self, data: Value, scale: Value, zero_point: Value | None = None) -> str:
        require_choice("precision", self.precision or "float32", (*_REAL_TYPES, "float64"))
        dtype = self.output_dtype or (zero_point.dtype if zero_point else "uint8")
        if zero_point is None:
            require_choice("output_dtype", dtype, _QUANTIZED_TYPES)
        elif zero_point.dtype != dtype:
            raise ShapeError(f"output_dtype is {dtype}, but the zero point is {zero_point.dtype}")
        return dtype

    def compute(self, data: Array, scale: Array, zero_point: Array | None = None) -> Array:
        precision = self.precision or dtype_of(scale)
        wide = "float64" if precision in ("int32", "float64") else "float32"
        divisor = self.spread(scale, data.shape).astype(wide)
        scaled = data.astype(wide, copy=False) / divisor
        if precision in ("float16", "bfloat16"):
            scaled = scaled.astype(NUMPY_TYPES[precision]).astype(np.float32)
        if zero_point is None:
            return round_to(scaled, None, self.output_dtype or "uint8", bool(self.saturate))
        shift = self.spread(zero_point, data.shape)
        return round_to(scaled, shift, dtype_of(zero_point), bool(self.saturate))


@op
class DequantizeLinear(Scaled):
    """Subtract a zero point and multiply by a scale."""

    foldable = False  # Weights stay as small as they came.
    lane_cycles = 3

    def infer_dtype(self, data: Value, scale: Value, zero_point: Value | None = None) -> str:
        dtype = self.output_dtype or scale.dtype
        require_choice("output_dtype (by default the scale's type)", dtype, _REAL_TYPES)
        return dtype

    def compute(self, data: Array, scale: Array, zero_point: Array | None = None) -> Array:
        shift = None if zero_point is None else self.spread(zero_point, data.shape)
        return dequantize(data, self.spread(scale, data.shape), shift)


@op
class QuantizeTensor(QuantizeLinear):
    """QuantizeLinear with one scale."""

    op_name = "QuantizeLinear"
    opsets = range(0)
    elementwise = True


@op
class DequantizeTensor(DequantizeLinear):
    """DequantizeLinear with one scale."""

    op_name = "DequantizeLinear"
    opsets = range(0)
    elementwise = True


def quantize_dynamically(data: Array) -> tuple[Array, Array, Array]:
    low, high = data.min(initial=0), data.max(initial=0)
    scale = np.asarray((high - low) / 255 if high != low else 1, np.float32)
    zero_point = round_to(-low / scale, None, "uint8")
    return round_to(data / scale, zero_point, "uint8"), scale, zero_point


@op
class DynamicQuantizeLinear(Op):
    """Quantise to uint8, with the scale and zero point that cover the data's range."""

    lane_cycles = 6

    def infer_dtype(self, data: Value) -> list[str]:
        return ["uint8", "float32", "uint8"]

    def infer_shape(self, data: Value) -> list[Shape]:
        return [data.shape, (), ()]

    def compute(self, data: Array) -> tuple[Array, Array, Array]:
        return quantize_dynamically(data)
