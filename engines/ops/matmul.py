"""Matrix products."""

from collections.abc import Sequence
from math import prod
from typing import ClassVar

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, Unit, op
from engines.ir.types import Shape, ShapeError, TensorType, broadcast
from engines.ops.operands import require_rank
from engines.ops.rules import differ, require_broadcast

Inputs = Sequence[TensorType | None]
Outputs = Sequence[TensorType]
Products = list[tuple[int, int, int, int]]

_FEW_ROWS = 32
"""With these, packing a transposed right side is most of a product. On the left it packs faster."""


def shape_at(inputs: Inputs, index: int) -> Shape:
    """The shape of an input that the prototype requires."""
    tensor = inputs[index]
    assert tensor is not None
    return tensor.shape


def product_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise ShapeError("a matrix product takes no scalars")
    depth = b[-2] if len(b) > 1 else b[0]
    if differ(a[-1], depth):
        raise ShapeError(
            f"{list(a)} cannot be multiplied by {list(b)}: the rows of the first have {a[-1]} "
            f"elements, and the columns of the second {depth}"
        )
    return broadcast(a[:-2], b[:-2]) + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def products_of(a: Shape, b: Shape) -> Products:
    columns = b[-1] if len(b) > 1 else 1
    if prod(b[:-2]) == 1:
        return [(1, prod(a[:-1]), a[-1], columns)]
    return [(prod(broadcast(a[:-2], b[:-2])), prod(a[-2:-1]), a[-1], columns)]


def multiply(a: Array, b: Array) -> Array:
    """numpy's matmul, arranged so that BLAS gets few and large products."""
    if a.dtype.kind in "iu" and a.size and b.size:
        largest = [max(-int(side.min()), int(side.max())) for side in (a, b)]
        if prod(largest) * a.shape[-1] < 2**53:
            exact = multiply(a.astype(np.float64), b.astype(np.float64))
            return exact.astype(np.int64).astype(a.dtype)
    if a.ndim > 1 and b.ndim == 2:
        rows = a.reshape(prod(a.shape[:-1]), a.shape[-1])
        swaps = 1 < len(rows) <= _FEW_ROWS and b.strides[0] < b.strides[1]
        result: Array = np.ascontiguousarray((b.T @ rows.T).T) if swaps else rows @ b
        return result.reshape(*a.shape[:-1], b.shape[1])
    return np.asarray(a @ b)


class CubeOp(Op):
    """An op whose vector work is to write its first output."""

    unit: ClassVar[Unit] = "cube"

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        return self.lane_cycles * outputs[0].size


@op
class MatMul(CubeOp):
    """Multiply matrices, or stacks of them, as numpy's matmul does."""

    def infer_shape(self, a: Value, b: Value) -> Shape:
        return product_shape(a.shape, b.shape)

    def compute(self, a: Array, b: Array) -> Array:
        return multiply(a, b)

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        return products_of(shape_at(inputs, 0), shape_at(inputs, 1))


def swapped(shape: Shape, swap: int) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2]) if swap and len(shape) > 1 else shape


def transposed(array: Array, swap: int) -> Array:
    return array.mT if swap and array.ndim > 1 else array


@op
class Gemm(CubeOp):
    """Compute alpha * A * B + beta * C, where A and B may each be transposed first."""

    alpha: float = 1.0
    beta: float = 1.0
    transA: int = 0
    transB: int = 0

    def infer_shape(self, a: Value, b: Value, c: Value | None = None) -> Shape:
        require_rank(a, "A", 1)
        require_rank(b, "B", 2, 2)
        shape = product_shape(swapped(a.shape, self.transA), swapped(b.shape, self.transB))
        require_broadcast(c, "C", shape)
        return shape

    def compute(self, a: Array, b: Array, c: Array | None = None) -> Array:
        result = multiply(transposed(a, self.transA), transposed(b, self.transB))
        if self.alpha != 1:
            result = result * self.alpha
        if c is None or self.beta == 0:
            return result
        if self.beta != 1:
            return result + c * self.beta
        result += c
        return result

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        a, b = shape_at(inputs, 0), shape_at(inputs, 1)
        return products_of(swapped(a, self.transA), swapped(b, self.transB))
