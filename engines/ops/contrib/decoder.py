"""The attention and the rotary embedding of decoders that are exported for ONNX Runtime."""

from typing import Any, NamedTuple

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.types import UNKNOWN, Shape, ShapeError
from engines.ops.attention import (
    Attending,
    Heads,
    attend,
    cached_length,
    join_heads,
    length_bias,
    measure,
    split_heads,
    split_shape,
    window_bias,
)
from engines.ops.contrib.declaration import declared, refuse
from engines.ops.operands import Operand, require_choice, require_rank, single_int, with_dim
from engines.ops.rules import (
    divided,
    require_broadcast,
    require_indices,
    require_positive,
    require_shape,
)
from engines.ops.transformer import Rotary, rms_norm, rotate, rows_at


@declared("RotaryEmbedding", "input position_ids:int64 cos_cache sin_cache -> output")
class OffsetRotaryEmbedding(Rotary):
    """Rotate pairs of features by their position, which may be given as the first one alone."""

    is_packed_batching: int = 0
    scale: float = 1.0

    def infer_shape(self, data: Value, positions: Value, cos: Value, sin: Value) -> Shape:
        refuse(is_packed_batching=self.is_packed_batching, scale=self.scale != 1)
        require_rank(data, "the input", 3, 4)
        require_rank(cos, "cos_cache", 2, 2)
        require_shape(sin, "sin_cache", cos.shape)
        batch, _, length, size = split_shape(data.shape, self._heads(data, cos), "the input")
        require_shape(positions, "position_ids", (), (1,), (batch, length))
        require_shape(cos, "cos_cache", (UNKNOWN, self.pairs_in(size)), (UNKNOWN, size // 2))
        return data.shape

    def compute(self, data: Array, positions: Array, cos: Array, sin: Array) -> Array:
        heads = self._heads(data, cos)
        _, _, length, size = split_shape(data.shape, heads, "the input")
        if positions.ndim < 2:
            positions = positions.reshape(1, 1) + np.arange(length)
        used = slice(self.pairs_in(size))
        cos, sin = (rows_at(table, positions, "position_ids")[..., used] for table in (cos, sin))
        return self.rotated(data, heads, cos, sin)

    def _heads(self, data: Operand, cos: Operand) -> int:
        if self.num_heads or self.rotary_embedding_dim:
            return self.num_heads
        return divided(data.shape[-1], "the input's last axis", 2 * cos.shape[1])


class _Inputs(NamedTuple):
    query: Any
    key: Any
    value: Any
    past_key: Any
    past_value: Any
    last_places: Any
    total_length: Any
    cos: Any = None
    sin: Any = None
    positions: Any = None
    bias: Any = None
    sinks: Any = None
    key_scale: Any = None
    value_scale: Any = None
    query_norm: Any = None
    key_norm: Any = None
    new_lengths: Any = None


@declared(
    "GroupQueryAttention",
    "query key? value? past_key? past_value? seqlens_k:int32 total_sequence_length:int32 "
    "cos_cache? sin_cache? position_ids:int64? attention_bias? head_sink? k_scale:float32? "
    "v_scale:float32? q_norm_weight? k_norm_weight? query_seqlens:int32? "
    "-> output present_key? present_value? output_qk?",
)
class GroupQueryAttention(Attending):
    """Causal attention with grouped heads, over a cache that each sequence fills to its length."""

    kv_num_heads: int
    num_heads: int
    causal: int = 1
    do_rotary: int = 0
    k_norm_epsilon: float | None = None
    k_quant_type: str = "NONE"
    kv_cache_bit_width: int = 0
    local_window_size: int = -1
    q_norm_epsilon: float | None = None
    qk_norm_epsilon: float = 1e-6
    qk_output: int = 0
    rotary_interleaved: int = 0
    scale: float = 0.0
    sliding_window_cache: int = 0
    smooth_softmax: int = -1
    softcap: float = 0.0
    v_quant_type: str = "NONE"
    cube_inputs = (0, 1, 2)

    def sizes(self, *inputs: Any) -> Heads:
        given, groups = _Inputs(*inputs), self.kv_num_heads
        require_rank(given.query, "the query", 3, 3)
        if (given.key is None) != (given.value is None):
            raise ShapeError("the key and the value must be given together, or packed in the query")
        packed = self.num_heads + 2 * groups if given.key is None else self.num_heads
        batch, _, length, depth = split_shape(given.query.shape, packed, "the query")
        for each in given.key, given.value:
            require_shape(each, "a key or value", (batch, length, groups * depth))
        new = batch, groups, length, depth
        past = cached_length(given.past_key, given.past_value, new, new)
        return measure(with_dim(new, 1, self.num_heads), new, new, past)

    def infer_shape(self, *inputs: Value | None) -> list[Shape]:
        given = _Inputs(*inputs)
        refuse(
            k_quant_type=self.k_quant_type != "NONE",
            v_quant_type=self.v_quant_type != "NONE",
            sliding_window_cache=self.sliding_window_cache,
        )
        require_choice("qk_output", self.qk_output, range(3))
        batch, heads, length, _, depth, _ = self.sizes(*inputs)
        require_shape(given.last_places, "seqlens_k", (batch,), (batch, 1), ())
        require_shape(given.new_lengths, "query_seqlens", (batch,))
        require_shape(given.positions, "position_ids", (batch, UNKNOWN))
        require_shape(given.sinks, "head_sink", (heads,))
        require_broadcast(given.bias, "attention_bias", (batch, heads, length, UNKNOWN))
        for weight in given.query_norm, given.key_norm:
            require_shape(weight, "the weight of a norm", (depth,))
        if self.do_rotary:
            if given.cos is None or given.sin is None:
                raise ShapeError("do_rotary needs cos_cache and sin_cache")
            require_rank(given.cos, "cos_cache", 2, 2)
            require_shape(given.sin, "sin_cache", given.cos.shape)
            Rotary(rotary_embedding_dim=2 * given.cos.shape[1]).pairs_in(depth)
        total, capacity = _lengths(given)
        cache = batch, self.kv_num_heads, capacity, depth
        shapes: list[Shape] = [(batch, length, heads * depth), cache, cache]
        return [*shapes, (batch, heads, length, total)] if self.qk_output else shapes

    def compute(self, *inputs: Array | None) -> tuple[Array, ...]:
        given = _Inputs(*inputs)
        total, capacity = _lengths(given)
        length = given.query.shape[1]
        require_indices(given.last_places, "seqlens_k", total)
        ends = given.last_places.reshape(-1).astype(np.int64) + 1
        starts = np.maximum(ends - (length if given.new_lengths is None else given.new_lengths), 0)
        query, key, value = self._projections(given, starts)
        caches = [
            _updated(past, new, starts, capacity)
            for past, new in ((given.past_key, key), (given.past_value, value))
        ]
        key, value = (cache[:, :, :total] for cache in caches)
        left = self.local_window_size - 1 if self.local_window_size > 0 else -1
        bias = length_bias(ends, total) + window_bias(length, total, starts, left, self.causal - 1)
        if given.bias is not None:
            bias = bias + given.bias[..., :total]
        if given.sinks is not None or self.smooth_softmax == 1:
            # A sink is one more key, of zeros, whose bias is the sink's score.
            key, value = (np.pad(each, [(0, 0), (0, 0), (0, 1), (0, 0)]) for each in (key, value))
            bias = np.pad(np.broadcast_to(bias, (*query.shape[:3], total)), [(0, 0)] * 3 + [(0, 1)])
            bias[..., total] = 0 if given.sinks is None else given.sinks[:, None]
        record = (None, 2, 3)[self.qk_output]
        result, scores = attend(query, key, value, [bias], self.scale or None, self.softcap, record)
        return join_heads(result), *caches, np.nan_to_num(scores[..., :total], neginf=0)

    def _projections(self, given: _Inputs, starts: Array) -> tuple[Array, Array, Array]:
        heads, groups = self.num_heads, self.kv_num_heads
        if given.key is None:
            packed = split_heads(given.query, heads + 2 * groups)
            query, key, value = np.split(packed, [heads, heads + groups], axis=1)
        else:
            query = split_heads(given.query, heads)
            key, value = split_heads(given.key, groups), split_heads(given.value, groups)
        if given.query_norm is not None:
            query = rms_norm(
                query, given.query_norm, -1, self.q_norm_epsilon or self.qk_norm_epsilon
            )[0]
        if given.key_norm is not None:
            key = rms_norm(key, given.key_norm, -1, self.k_norm_epsilon or self.qk_norm_epsilon)[0]
        if self.do_rotary:
            length = query.shape[2]
            places = (
                starts[:, None] + np.arange(length) if given.positions is None else given.positions
            )
            cos, sin = (
                rows_at(t, places[:, :length], "the positions") for t in (given.cos, given.sin)
            )
            query, key = (rotate(each, cos, sin, self.rotary_interleaved) for each in (query, key))
        return query, key, value


def _lengths(given: _Inputs) -> tuple[int, int]:
    """The length of the longest sequence, and that of the cache after this step."""
    total = single_int(given.total_length, "total_sequence_length")
    require_positive("total_sequence_length", total)
    past = 0 if given.past_key is None else given.past_key.shape[2]
    return total, UNKNOWN if total is UNKNOWN or past is UNKNOWN else max(total, past)


def _updated(past: Array | None, new: Array, starts: Array, capacity: int) -> Array:
    cache = np.zeros(with_dim(new.shape, 2, capacity), new.dtype)
    for index, start in enumerate(starts.tolist()):
        if start > (0 if past is None else past.shape[2]) or start + new.shape[2] > capacity:
            raise ShapeError("seqlens_k does not fit the lengths of the cache and the new keys")
        if past is not None:
            cache[index, :, :start] = past[index, :, :start]
        cache[index, :, start : start + new.shape[2]] = new[index]
    return cache
