"""The transformer library's attention, norm and rotary embedding."""

from typing import Any, ClassVar

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import UNKNOWN, Shape, ShapeError
from engines.ops.attention import (
    Attending,
    Heads,
    appended,
    as_bias,
    attend,
    cached_length,
    join_heads,
    length_bias,
    measure,
    split_heads,
    split_shape,
    window_bias,
)
from engines.ops.normalization import as_rows, inverse_rms, statistics_shape
from engines.ops.operands import require_choice, require_rank
from engines.ops.rules import all_inputs, divided, require_broadcast, require_indices, require_shape


@op
class Attention(Attending):
    """Scaled dot-product attention, with masks, grouped heads and a key-value cache."""

    is_causal: int = 0
    kv_num_heads: int | None = None
    q_num_heads: int | None = None
    qk_matmul_output_mode: int = 0
    scale: float | None = None
    softcap: float = 0.0
    left_window_size: int = -1
    right_window_size: int = -1
    output_count: int = 1
    opsets = range(1, 24)
    ignored_attributes = ("softmax_precision",)
    cube_inputs = (0, 1, 2)
    broadcasts_over_keys: ClassVar[bool] = True

    def infer_dtype(self, query: Value, key: Value, value: Value, *_: Value | None) -> list[str]:
        require_choice("qk_matmul_output_mode", self.qk_matmul_output_mode, range(4))
        if min(self.left_window_size, self.right_window_size) < -1:
            raise ShapeError("a window's size must be -1, for no limit, or more")
        return [query.dtype, key.dtype, value.dtype, query.dtype]

    def sizes(self, *inputs: Any) -> Heads:
        query, key, value, _, past_key, past_value, _ = all_inputs(inputs, 7)
        require_rank(query, "the query", 3, 4)
        require_rank(key, "like the query, the key", len(query.shape), len(query.shape))
        require_rank(value, "like the query, the value", len(query.shape), len(query.shape))
        keys = split_shape(key.shape, self.kv_num_heads, "the key")
        values = split_shape(value.shape, self.kv_num_heads, "the value")
        past = cached_length(past_key, past_value, keys, values)
        return measure(split_shape(query.shape, self.q_num_heads, "the query"), keys, values, past)

    def infer_shape(self, *inputs: Value | None) -> list[Shape]:
        query, key, _, mask, _, _, lengths = all_inputs(inputs, 7)
        batch, heads, queries, keys, depth, value_depth = self.sizes(*inputs)
        require_shape(lengths, "nonpad_kv_seqlen", (batch,))
        if mask is not None and mask.rank:
            covered = mask.shape[-1]
            short = covered is not UNKNOWN and keys is not UNKNOWN and covered < keys
            require_broadcast(mask, "the mask", (batch, heads, queries, covered if short else keys))
        cache = batch, split_shape(key.shape, self.kv_num_heads, "the key")[1], keys
        result: Shape = batch, heads, queries, value_depth
        if query.rank == 3:
            result = batch, queries, heads * value_depth
        return [result, (*cache, depth), (*cache, value_depth), (batch, heads, queries, keys)]

    def compute(self, *inputs: Array | None) -> tuple[Array, ...]:
        data, key, value, mask, past_key, past_value, lengths = all_inputs(inputs, 7)
        query = split_heads(data, self.q_num_heads)
        key = appended(past_key, split_heads(key, self.kv_num_heads))
        value = appended(past_value, split_heads(value, self.kv_num_heads))
        queries, keys = query.shape[2], key.shape[2]
        biases = [None if mask is None else self._mask_bias(mask, keys, query.dtype)]
        offset = 0 if past_key is None else past_key.shape[2]
        if lengths is not None:
            biases.append(length_bias(lengths, keys))
            offset = lengths - queries if past_key is None else offset
        left, right = self.left_window_size, 0 if self.is_causal else self.right_window_size
        if max(left, right) >= 0:
            biases.append(window_bias(queries, keys, offset, left, right))
        record = self.qk_matmul_output_mode if self.output_count > 3 else None
        result, scores = attend(query, key, value, biases, self.scale, self.softcap, record)
        return join_heads(result) if data.ndim == 3 else result, key, value, scores

    def _mask_bias(self, mask: Array, keys: int, dtype: np.dtype[Any]) -> Array:
        bias = as_bias(mask) if mask.dtype == bool else mask.astype(dtype, copy=False)
        covered = bias.shape[-1] if bias.ndim else keys
        if covered == keys or (covered == 1 and self.broadcasts_over_keys):
            return bias
        rest = np.full((*bias.shape[:-1], keys - covered), -np.inf, bias.dtype)
        return np.concatenate([bias, rest], axis=-1)


@op
class ShortMaskAttention(Attention):
    """Scaled dot-product attention, where a mask hides every key that it does not reach."""

    op_name = "Attention"
    opsets = range(24, 1000)
    broadcasts_over_keys = False


def rms_norm(data: Array, scale: Array, axis: int, epsilon: float) -> tuple[Array, Array]:
    """The result, and the inverse of each root mean square."""
    inverse = inverse_rms(as_rows(data, axis), epsilon)
    inverse = inverse.reshape(data.shape[:axis] + (1,) * len(data.shape[axis:]))
    result = data * inverse
    result *= scale
    return result, inverse


@op
class RMSNormalization(Op):
    """Divide by the root mean square of the axes from `axis` on, then scale."""

    axis: int = -1
    epsilon: float = 1e-5
    stash_type: str | None = "float32"
    library = "transformer"
    lane_cycles = 4

    def infer_dtype(self, data: Value, scale: Value) -> list[str]:
        return [scale.dtype, self.stash_type or "float32"]

    def infer_shape(self, data: Value, scale: Value) -> list[Shape]:
        require_broadcast(scale, "the scale", data.shape)
        return [data.shape, statistics_shape(data, self.axis)]

    def compute(self, data: Array, scale: Array) -> tuple[Array, Array]:
        return rms_norm(data, scale, self.axis, self.epsilon)


def rotate(data: Array, cos: Array, sin: Array, interleaved: int) -> Array:
    """Turn pairs of each head's first features by angles given as [batch, positions, pairs]."""
    pairs = cos.shape[-1]
    if interleaved:
        first, second = slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)
    else:
        first, second = slice(pairs), slice(pairs, 2 * pairs)
    # Tables as wide as a head make the arithmetic run over long rows.
    straight = np.ones((len(cos), 1, cos.shape[1], data.shape[3]), cos.dtype)
    across = np.zeros_like(straight)
    straight[:, 0, :, first] = straight[:, 0, :, second] = cos
    across[:, 0, :, first], across[:, 0, :, second] = -sin, sin
    partners = np.empty_like(data)
    partners[..., first], partners[..., second] = data[..., second], data[..., first]
    partners[..., 2 * pairs :] = 0
    partners *= across
    partners += data * straight
    return partners


def rows_at(table: Array, indices: Array, what: str) -> Array:
    require_indices(indices, what, len(table))
    return table.take(indices, axis=0)


class Rotary(Op):
    interleaved: int = 0
    num_heads: int = 0
    rotary_embedding_dim: int = 0
    library = "transformer"
    lane_cycles = 4

    def pairs_in(self, head_size: int) -> int:
        turned = self.rotary_embedding_dim or head_size
        if head_size is not UNKNOWN and not 0 <= turned <= head_size:
            raise ShapeError(
                f"rotary_embedding_dim is {turned}, but a head has {head_size} features"
            )
        return divided(turned, "the number of rotated features", 2)

    def rotated(self, data: Array, heads: int, cos: Array, sin: Array) -> Array:
        result = rotate(split_heads(data, heads), cos, sin, self.interleaved)
        return join_heads(result) if data.ndim == 3 else result


@op
class RotaryEmbedding(Rotary):
    """Rotate pairs of features by angles that depend on the position."""

    def infer_shape(
        self, data: Value, cos: Value, sin: Value, positions: Value | None = None
    ) -> Shape:
        require_rank(data, "the input", 3, 4)
        batch, _, length, size = split_shape(data.shape, self.num_heads, "the input")
        pairs = self.pairs_in(size)
        if positions is None:
            require_shape(cos, "cos_cache", (batch, length, pairs), (1, length, pairs))
        else:
            require_shape(positions, "position_ids", (batch, length), (1, length))
            require_shape(cos, "with position_ids, cos_cache", (UNKNOWN, pairs))
        require_shape(sin, "sin_cache", cos.shape)
        return data.shape

    def compute(self, data: Array, cos: Array, sin: Array, positions: Array | None = None) -> Array:
        if positions is not None:
            cos, sin = (rows_at(table, positions, "position_ids") for table in (cos, sin))
        return self.rotated(data, self.num_heads, cos, sin)
