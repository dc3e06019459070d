"""The transformer library's kernels for patterns that ONNX's own ops cannot state exactly."""

from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import Shape
from engines.ops.attention import Attending, Heads, attend, measure
from engines.ops.softmax import exponentials

Masking = Literal["add", "multiply", "at_least", "fill_where", "fill_unless"]
"""What is done to the scores. A fill takes a condition and a value, and the others one operand."""


@op
class MaskedAttention(Attending):
    """Attention over [batch, heads, positions, features], masked as the graph did it."""

    op_name = "Attention"
    opsets = range(0)
    cube_inputs = (0, 1, 2)
    scale: float = 1.0
    softcap: float = 0.0
    maskings: tuple[Masking, ...] = ()
    """In order. Their operands follow the query, the key and the value."""
    guarded: bool = False
    """A row of probabilities that would be NaN is zeros."""

    def sizes(self, *inputs: Any) -> Heads:
        return measure(*(operand.shape for operand in inputs[:3]))

    def infer_shape(self, *inputs: Value) -> Shape:
        sizes = self.sizes(*inputs)
        return *sizes.scores[:3], sizes.value_depth

    def compute(self, query: Array, key: Array, value: Array, *masks: Array) -> Array:
        batch, heads, *rest = shape = self.sizes(query, key, value).scores
        grouped = batch, key.shape[1], heads // key.shape[1], *rest
        steps = [
            (masking, [np.broadcast_to(each, shape).reshape(grouped) for each in operands])
            for masking, operands in self._with_operands(iter(masks))
            if masking != "add" or operands[0].any()
        ]

        def weigh(scores: Array, block: tuple[slice, ...]) -> tuple[Array, Array]:
            for masking, operands in steps:
                _apply(masking, scores, *(each[block] for each in operands))
            weights, sums = exponentials(scores)
            if self.guarded and (undefined := ~(sums[..., 0] > 0)).any():
                weights[undefined], sums[undefined] = 0, 1
            return weights, sums

        return attend(query, key, value, (), self.scale, self.softcap, weigh=weigh)[0]

    def _with_operands(self, masks: Iterator[Array]) -> Iterator[tuple[Masking, list[Array]]]:
        for masking in self.maskings:
            yield masking, [next(masks) for _ in range(2 if masking.startswith("fill") else 1)]


def _apply(masking: Masking, scores: Array, operand: Array, fill: Array | None = None) -> None:
    if fill is not None:
        np.copyto(scores, fill, where=operand if masking == "fill_where" else ~operand)
    else:
        ufunc = {"add": np.add, "multiply": np.multiply, "at_least": np.maximum}[masking]
        ufunc(scores, operand, out=scores)


@op
class WideRotaryEmbedding(Op):
    """A rotary embedding whose tables have an entry for each feature, and broadcast."""

    op_name = "RotaryEmbedding"
    opsets = range(0)
    library = "transformer"
    lane_cycles = 4
    interleaved: int = 0

    def compute(self, data: Array, cos: Array, sin: Array) -> Array:
        half = data.shape[-1] // 2
        first, second = slice(half), slice(half, None)
        if self.interleaved:
            first, second = slice(0, None, 2), slice(1, None, 2)
        partners = np.empty_like(data)
        partners[..., first], partners[..., second] = -data[..., second], data[..., first]
        partners *= sin
        partners += data * cos
        return partners
