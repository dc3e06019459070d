"""Products with quantised operands and, mostly, a result in floats."""

from functools import cache
from math import prod

import numpy as np

from engines.ir.blocks import CACHED_ELEMENTS, blocks
from engines.ir.dtypes import Array, dtype_of
from engines.ir.graph import Value
from engines.ir.op import Op
from engines.ir.types import Shape, ShapeError, normalize_axis
from engines.ops.contrib.declaration import BYTES, FLOATS, declared, refuse
from engines.ops.integer_products import (
    IntegerProduct,
    integer_matmul,
    quantized_product_shape,
    real_matmul,
    rescaled,
)
from engines.ops.matmul import (
    CubeOp,
    Gemm,
    Inputs,
    Outputs,
    Products,
    product_shape,
    products_of,
    shape_at,
    transposed,
)
from engines.ops.operands import require_choice, require_single, with_dim
from engines.ops.quantization import dequantize, quantize_dynamically, round_to
from engines.ops.rules import (
    all_inputs,
    divided,
    require_broadcast,
    require_indices,
    require_positive,
    require_shape,
)


@declared(
    "MatMulIntegerToFloat",
    "A:A B:B a_scale b_scale a_zero_point:A? b_zero_point:B? bias? -> Y",
    A=BYTES,
    B=BYTES,
)
class MatMulIntegerToFloat(IntegerProduct):
    """Multiply quantised matrices, scale the result to floats and add a bias."""

    lane_cycles = 3

    def infer_dtype(self, *inputs: Value) -> str:
        return inputs[2].dtype

    def infer_shape(self, *inputs: Value | None) -> Shape:
        a, b, a_scale, b_scale, a_zero, b_zero, bias = all_inputs(inputs, 7)
        shape = quantized_product_shape(a, (a_scale, a_zero), b, (b_scale, b_zero))
        require_broadcast(bias, "the bias", shape)
        return shape

    def compute(self, *inputs: Array | None) -> Array:
        a, b, a_scale, b_scale, a_zero, b_zero, bias = all_inputs(inputs, 7)
        return real_matmul(a, a_scale, a_zero, b, b_scale, b_zero, bias)


@declared("DynamicQuantizeMatMul", "A B:B b_scale b_zero_point:B? bias? -> Y", B=BYTES)
class DynamicQuantizeMatMul(CubeOp):
    """Quantise a matrix by its own range, and multiply it by a quantised one into floats."""

    cube_inputs = (1,)

    def infer_shape(self, *inputs: Value | None) -> Shape:
        a, b, b_scale, b_zero, bias = all_inputs(inputs, 5)
        return MatMulIntegerToFloat().infer_shape(a, b, None, b_scale, None, b_zero, bias)

    def compute(self, *inputs: Array | None) -> Array:
        a, b, b_scale, b_zero, bias = all_inputs(inputs, 5)
        return real_matmul(*quantize_dynamically(a), b, b_scale, b_zero, bias)

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        return products_of(shape_at(inputs, 0), shape_at(inputs, 1))

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        return 6 * prod(shape_at(inputs, 0)) + 3 * outputs[0].size


@declared(
    "QGemm",
    "A:A a_scale a_zero_point:A B:B b_scale b_zero_point:B C:int32? y_scale? y_zero_point:Z? "
    "-> Y:Y",
    T=("float32",),
    A=BYTES,
    B=BYTES,
    Z=BYTES,
    Y=("float32", *BYTES),
)
class QGemm(CubeOp):
    """Gemm on quantised matrices with an int32 bias, into floats or quantised."""

    alpha: float = 1.0
    transA: int = 0
    transB: int = 0
    cube_inputs = (0, 3)
    lane_cycles = 5

    def infer_dtype(self, *inputs: Value | None) -> str:
        scale, zero = all_inputs(inputs, 9)[7:]
        if (scale is None) != (zero is None):
            raise ShapeError("y_scale and y_zero_point must be given together")
        return "float32" if zero is None else str(zero.dtype)

    def infer_shape(self, *inputs: Value | None) -> Shape:
        a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = all_inputs(inputs, 9)
        shape = Gemm(transA=self.transA, transB=self.transB).infer_shape(a, b, bias)
        for parameter in a_scale, a_zero, scale, zero:
            require_single(parameter, "a scale or zero point of A or the result")
        for parameter in b_scale, b_zero:
            require_broadcast(parameter, "a scale or zero point of B", shape[-1:])
        return shape

    def compute(self, *inputs: Array | None) -> Array:
        a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = all_inputs(inputs, 9)
        sums = integer_matmul(
            transposed(a, self.transA), a_zero, transposed(b, self.transB), b_zero
        )
        if bias is not None:
            sums += bias
        factor = self.alpha * a_scale.reshape(()) * b_scale
        if zero is None:
            return rescaled(sums, factor)
        return round_to(
            rescaled(sums, factor / scale.reshape(())), zero.reshape(()), dtype_of(zero)
        )

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        return Gemm(transA=self.transA, transB=self.transB).products(inputs[::3], outputs)


@cache
def _byte_table(bits: int) -> Array:
    """For each byte its fields as floats, lowest first, held as one element."""
    fields = np.arange(256)[:, None] >> np.arange(0, 8, bits) & (2**bits - 1)
    return np.ravel(fields.astype(np.float32).view(f"V{32 // bits}"))


def _unpacked(packed: Array, bits: int) -> Array:
    return _byte_table(bits).take(packed).view(np.float32)


@declared(
    "MatMulNBits",
    "A B:uint8 scales zero_points:Z? g_idx:int32? bias? -> Y",
    Z=("uint8", *FLOATS),
)
class MatMulNBits(CubeOp):
    """Multiply by weights of 2, 4 or 8 bits, which have a scale for each block of a column."""

    K: int
    N: int
    block_size: int
    accuracy_level: int = 0
    """The least precision that would do. The product is always computed in floats."""
    bits: int = 4
    weight_prepacked: int = 0
    library = "transformer"
    cube_inputs = (0,)

    def infer_shape(self, *inputs: Value | None) -> Shape:
        a, b, scales, zeros, owners, bias = all_inputs(inputs, 6)
        refuse(weight_prepacked=self.weight_prepacked)
        require_choice("bits", self.bits, (2, 4, 8))
        for name, size in ("K", self.K), ("N", self.N), ("block_size", self.block_size):
            require_positive(name, size)
        count = -(-self.K // self.block_size)
        block_bytes = divided(self.block_size, "block_size", 8 // self.bits)
        require_shape(b, "B", (self.N, count, block_bytes), (self.N, count * block_bytes))
        require_shape(scales, "the scales", (self.N, count), (self.N * count,))
        width = -(-count * self.bits // 8) if zeros and zeros.dtype == "uint8" else count
        require_shape(zeros, "the zero points", (self.N, width), (self.N * width,))
        require_shape(owners, "g_idx", (self.K,), (count * self.block_size,))
        require_shape(bias, "the bias", (self.N,))
        return product_shape(a.shape, (self.K, self.N))

    def compute(self, *inputs: Array | None) -> Array:
        a, b, scales, zeros, owners, bias = all_inputs(inputs, 6)
        b, scales = b.reshape(self.N, -1), scales.reshape(self.N, -1)
        if zeros is None:
            zeros = np.broadcast_to(np.float32(2 ** (self.bits - 1)), scales.shape)
        else:
            zeros = zeros.reshape(self.N, -1)
            zeros = _unpacked(zeros, self.bits) if zeros.dtype == np.uint8 else zeros
        if owners is not None:
            require_indices(owners, "g_idx", scales.shape[1])
        rows = a.reshape(-1, self.K)
        result = np.empty((len(rows), self.N), a.dtype)
        for (some,) in blocks((self.N,), max(CACHED_ELEMENTS // self.K, min(len(rows), 512))):
            weights = _unpacked(b[some], self.bits)
            if owners is None:
                by_block = weights.reshape(len(weights), -1, self.block_size)
                by_block -= zeros[some, : scales.shape[1], None]
                by_block *= scales[some, :, None]
            else:
                weights = (weights[:, : len(owners)] - zeros[some, owners]) * scales[some, owners]
            np.matmul(rows, weights[:, : self.K].T, out=result[:, some])
        if bias is not None:
            result += bias
        return result.reshape(*a.shape[:-1], self.N)

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        return products_of(shape_at(inputs, 0), (self.K, self.N))

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        return 3 * self.K * self.N + outputs[0].size


@declared(
    "GatherBlockQuantized",
    "data:Q indices:I scales zero_points:Q? -> output",
    Q=("int4", "uint4", "uint8"),
    I=("int32", "int64"),
)
class GatherBlockQuantized(Op):
    """Gather from a table with a scale for each block, dequantising only what is gathered."""

    bits: int = 4
    """How wide the fields are that a uint8 table packs along its last axis."""
    block_size: int = 128
    gather_axis: int = 0
    quantize_axis: int = 1
    library = "transformer"

    def infer_dtype(self, *inputs: Value) -> str:
        return inputs[2].dtype

    def infer_shape(self, *inputs: Value | None) -> Shape:
        table, indices, scales, zeros = all_inputs(inputs, 4)
        require_choice("bits", self.bits, (2, 4, 8))
        require_positive("block_size", self.block_size)
        rank, fields = table.rank, 8 // self.bits if table.dtype == "uint8" else 1
        gathered, axis = (normalize_axis(a, rank) for a in (self.gather_axis, self.quantize_axis))
        if fields > 1 and (axis != rank - 1 or gathered == axis):
            raise ShapeError(
                "a packed table must be quantised along its last axis, and gathered along another"
            )
        shape = with_dim(table.shape, axis, table.shape[axis] * fields)
        count = -(-shape[axis] // self.block_size)
        require_shape(scales, "the scales", with_dim(shape, axis, count))
        require_shape(zeros, "the zero points", with_dim(shape, axis, -(-count // fields)))
        return *shape[:gathered], *indices.shape, *shape[gathered + 1 :]

    def compute(self, *inputs: Array | None) -> Array:
        table, indices, scales, zeros = all_inputs(inputs, 4)
        gathered, axis = self.gather_axis % table.ndim, self.quantize_axis % table.ndim
        packed, flat = table.dtype == np.uint8, indices.reshape(-1)
        codes = table.take(flat, gathered)
        codes = _unpacked(codes, self.bits) if packed else codes
        blocks = (
            flat % table.shape[axis] if gathered == axis else np.arange(codes.shape[axis])
        ) // self.block_size

        def spread(parameter: Array, is_packed: bool = False) -> Array:
            parameter = parameter if gathered == axis else parameter.take(flat, gathered)
            return (_unpacked(parameter, self.bits) if is_packed else parameter).take(blocks, axis)

        middle = np.array(2 ** (self.bits - 1) if packed else 0)
        result = dequantize(
            codes, spread(scales), middle if zeros is None else spread(zeros, packed)
        )
        return result.reshape(
            *result.shape[:gathered], *indices.shape, *result.shape[gathered + 1 :]
        )

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        return 3 * outputs[0].size
