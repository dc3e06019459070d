"""ONNX Runtime's attention ops, which differ from ONNX's in how inputs and masks are packed."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.types import UNKNOWN, Shape, same_dim
from engines.ops.attention import (
    Attending,
    Heads,
    appended,
    as_bias,
    attend,
    cached_length,
    join_heads,
    measure,
    split_heads,
    split_shape,
    window_bias,
)
from engines.ops.contrib.declaration import BYTES, declared, refuse
from engines.ops.integer_products import quantized_product_shape, real_matmul
from engines.ops.matmul import Gemm, Inputs, Outputs, Products, products_of, shape_at
from engines.ops.operands import Operand, require_rank, with_dim
from engines.ops.rules import all_inputs, divided, require_broadcast, require_shape
from engines.ops.windows import per_axis


def _check_mask(mask: Operand | None, sizes: Heads) -> None:
    batch, _, queries, keys = sizes.scores
    shapes = (batch,), (2 * batch,), (batch, keys), (batch, 1), (1, 1), (batch, queries, keys)
    require_shape(mask, "the mask", *shapes, (batch, 1, UNKNOWN, UNKNOWN))


class Masked(Attending):
    num_heads: int
    mask_filter_value: float = -10000.0
    scale: float = 0.0
    unidirectional: int = 0
    output_count: int = 1

    def masked(
        self,
        query: Array,
        key: Array,
        value: Array,
        mask: Array | None,
        bias: Array | None,
        past: int,
    ) -> tuple[Array, Array]:
        (batch, _, queries, _), keys = query.shape, key.shape[2]
        biases = [bias]
        if mask is not None:
            if mask.ndim == 1:
                ends, starts = mask[:batch, None], mask[batch:, None] if len(mask) > batch else 0
                mask = (np.arange(keys) < ends) & (np.arange(keys) >= starts)
            elif mask.ndim == 4:
                mask = mask[:, 0, past : past + queries, :keys]
            allowed = mask[:, None, None] if mask.ndim == 2 else mask[:, None]
            biases.append(as_bias(allowed > 0, self.mask_filter_value))
        if self.unidirectional and queries > 1:
            biases.append(window_bias(queries, keys, past))
        record = 2 if self.output_count > 3 else None
        result, scores = attend(query, key, value, biases, self.scale or None, record=record)
        return join_heads(result), scores


class Projecting(Masked):
    """An attention that makes its query, key and value with one product."""

    do_rotary: int = 0
    past_present_share_buffer: int = 0
    qkv_hidden_sizes: tuple[int, ...] = ()
    past_input: ClassVar[int]

    def widths(self, total: int) -> Shape:
        if self.qkv_hidden_sizes:
            same_dim(total, sum(self.qkv_hidden_sizes), "the weights' width and qkv_hidden_sizes")
            return per_axis("qkv_hidden_sizes", self.qkv_hidden_sizes, 3, 1)
        return (divided(total, "the weights' width", 3),) * 3

    def sizes(self, *inputs: Any) -> Heads:
        data, weights, bias = all_inputs(inputs[:3], 3)
        past = all_inputs(inputs, 9)[self.past_input]
        refuse(do_rotary=self.do_rotary, past_present_share_buffer=self.past_present_share_buffer)
        require_rank(data, "the input", 3, 3)
        require_shape(weights, "the weights", (data.shape[2], UNKNOWN))
        require_shape(bias, "the bias", weights.shape[1:])
        query, key, value = (
            split_shape((*data.shape[:2], width), self.num_heads, "the input")
            for width in self.widths(weights.shape[1])
        )
        for cached in key, value:
            require_shape(past, "past", (2, *with_dim(cached, 2, UNKNOWN)))
        return measure(query, key, value, 0 if past is None else past.shape[3])

    def shapes(self, inputs: Sequence[Any], mask: Value | None, bias: Value | None) -> list[Shape]:
        batch, heads, queries, keys, depth, value_depth = sizes = self.sizes(*inputs)
        _check_mask(mask, sizes)
        require_broadcast(bias, "attention_bias", sizes.scores)
        if self.output_count > 1:
            same_dim(depth, value_depth, "for a present state, the sizes of key and value heads")
        return [(batch, queries, heads * value_depth), (2, batch, heads, keys, depth)]

    def attended(
        self, projected: Array, mask: Array | None, past: Array | None, bias: Array | None
    ) -> list[Array]:
        parts = np.split(projected, np.cumsum(self.widths(projected.shape[2])[:2]), axis=2)
        query, key, value = (split_heads(part, self.num_heads) for part in parts)
        if past is not None:
            key, value = appended(past[0], key), appended(past[1], value)
        result, _ = self.masked(query, key, value, mask, bias, key.shape[2] - query.shape[2])
        return [result, np.stack([key, value])] if self.output_count > 1 else [result]

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        projection = products_of(shape_at(inputs, 0), shape_at(inputs, 1))
        return projection + super().products(inputs, outputs)


@declared(
    "Attention",
    "input weights bias? mask_index:int32? past? attention_bias? past_sequence_length:int32? "
    "-> output present?",
)
class ProjectingAttention(Projecting):
    """Project the input to a query, a key and a value, and attend."""

    rotary_embedding_dim: int = 0
    past_input = 4

    def infer_shape(self, *inputs: Value | None) -> list[Shape]:
        _, _, _, mask, _, bias, _ = all_inputs(inputs, 7)
        return self.shapes(inputs, mask, bias)

    def compute(self, *inputs: Array | None) -> list[Array]:
        data, weights, bias, mask, past, attention_bias, _ = all_inputs(inputs, 7)
        return self.attended(Gemm().compute(data, weights, bias), mask, past, attention_bias)


@declared(
    "QAttention",
    "input:A weight:B bias input_scale weight_scale mask_index:int32? input_zero_point:A? "
    "weight_zero_point:B? past? -> output present?",
    A=BYTES,
    B=BYTES,
)
class QAttention(Projecting):
    """Project a quantised input by quantised weights, and attend in floats."""

    past_input = 8
    cube_inputs = (0, 1, 2)  # The bias has the type in which the scores are multiplied.

    def infer_dtype(self, *inputs: Value) -> str:
        return inputs[2].dtype

    def infer_shape(self, *inputs: Value | None) -> list[Shape]:
        data, weights, _, scale, w_scale, mask, zero, w_zero, _ = all_inputs(inputs, 9)
        quantized_product_shape(data, (scale, zero), weights, (w_scale, w_zero))
        return self.shapes(inputs, mask, None)

    def compute(self, *inputs: Array | None) -> list[Array]:
        data, weights, bias, scale, w_scale, mask, zero, w_zero, past = all_inputs(inputs, 9)
        projected = real_matmul(data, scale, zero, weights, w_scale, w_zero, bias)
        return self.attended(projected, mask, past, None)


@declared(
    "MultiHeadAttention",
    "query key? value? bias? key_padding_mask:int32? attention_bias? past_key? past_value? "
    "past_sequence_length:int32? cache_indirection:int32? "
    "-> output present_key? present_value? qk?",
)
class MultiHeadAttention(Masked):
    """Attend with a query, a key and a value that are apart or packed, and may lack their bias."""

    cube_inputs = (0, 1, 2)

    def _split_shapes(self, query: Operand, key: Any, value: Any) -> list[Shape]:
        heads = self.num_heads
        if key is None:
            require_shape(query, "without a key, the query", (UNKNOWN, UNKNOWN, heads, 3, UNKNOWN))
            return [_unpacked_shape(query.shape)] * 3
        require_rank(query, "the query", 3, 3)
        split = split_shape(query.shape, heads, "the query")
        if value is None:
            require_shape(key, "without a value, the key", (UNKNOWN, UNKNOWN, heads, 2, UNKNOWN))
            return [split, *[_unpacked_shape(key.shape)] * 2]
        require_rank(key, "the key", 3, 4)
        require_rank(value, "like the key, the value", len(key.shape), len(key.shape))
        return [split, *(split_shape(each.shape, heads, "a key or value") for each in (key, value))]

    def sizes(self, *inputs: Any) -> Heads:
        query, key, value = self._split_shapes(*all_inputs(inputs[:3], 3))
        past_key, past_value = all_inputs(inputs, 8)[6:8]
        same_dim(key[1], self.num_heads, "the key's heads and num_heads")
        return measure(query, key, value, cached_length(past_key, past_value, key, value))

    def infer_shape(self, *inputs: Value | None) -> list[Shape]:
        bias, mask, attention_bias, _, _, shared, beams = all_inputs(inputs, 10)[3:]
        refuse(past_sequence_length=shared, cache_indirection=beams)
        batch, heads, queries, keys, depth, value_depth = sizes = self.sizes(*inputs)
        require_shape(bias, "the bias", (heads * (2 * depth + value_depth),))
        _check_mask(mask, sizes)
        require_broadcast(attention_bias, "attention_bias", sizes.scores)
        caches = [(batch, heads, keys, size) for size in (depth, value_depth)]
        return [(batch, queries, heads * value_depth), *caches, sizes.scores]

    def compute(self, *inputs: Array | None) -> tuple[Array, ...]:
        *given, bias, mask, attention_bias, past_key, past_value = all_inputs(inputs[:8], 8)
        parts: list[Array] = []
        for each in given:
            if each is not None:
                packed = each.ndim == 5
                parts += (
                    [*each.transpose(3, 0, 2, 1, 4)]
                    if packed
                    else [split_heads(each, self.num_heads)]
                )
        if bias is not None:
            width = self.num_heads * parts[0].shape[3]
            biases = np.split(bias, [width, 2 * width])
            # A key and a value that come by head are a cache, and have their bias already.
            cached = given[1] is not None and given[1].ndim == 4
            for index in range(1 if cached else 3):
                parts[index] = parts[index] + split_heads(biases[index][None, None], self.num_heads)
        key, value = appended(past_key, parts[1]), appended(past_value, parts[2])
        past = key.shape[2] - parts[1].shape[2]
        result, scores = self.masked(parts[0], key, value, mask, attention_bias, past)
        return result, key, value, scores


def _unpacked_shape(packed: Shape) -> Shape:
    return packed[0], packed[2], packed[1], packed[4]
