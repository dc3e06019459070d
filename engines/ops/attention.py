"""The core of every attention op. Tensors are [batch, heads, positions, features]."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from engines.ir.blocks import CACHED_ELEMENTS, blocks
from engines.ir.dtypes import Array
from engines.ir.op import Op
from engines.ir.types import UNKNOWN, Shape, ShapeError, same_dim
from engines.ops.matmul import Inputs, Outputs, Products
from engines.ops.operands import Operand, same_shape, with_dim
from engines.ops.rules import divided, require_shape
from engines.ops.softmax import exponentials

_FEWEST_QUERIES = 128
"""BLAS packs the keys anew for each product, which only this many queries repay."""


class Heads(NamedTuple):
    """The sizes of an attention."""

    batch: int
    heads: int
    queries: int
    keys: int
    depth: int
    value_depth: int

    @property
    def scores(self) -> Shape:
        return self.batch, self.heads, self.queries, self.keys

    @property
    def products(self) -> Products:
        count = self.batch * self.heads
        return [
            (count, self.queries, self.depth, self.keys),
            (count, self.queries, self.keys, self.value_depth),
        ]


def split_shape(shape: Shape, heads: int | None, what: str) -> Shape:
    """The shape that `split_heads` gives."""
    if len(shape) == 4:
        return shape
    if not heads:
        raise ShapeError(f"{what} has rank 3, so the number of its heads must be given")
    return shape[0], heads, shape[1], divided(shape[2], f"the last axis of {what}", heads)


def split_heads(data: Array, heads: int | None) -> Array:
    """View [batch, positions, heads * features] by head. Rank 4 is so already."""
    if data.ndim == 4:
        return data
    assert heads
    return data.reshape(*data.shape[:2], heads, data.shape[2] // heads).swapaxes(1, 2)


def join_heads(data: Array) -> Array:
    batch, heads, positions, features = data.shape
    return data.swapaxes(1, 2).reshape(batch, positions, heads * features)


def measure(query: Shape, key: Shape, value: Shape, past: int = 0) -> Heads:
    """Check that the shapes, split by head, fit together."""
    batch = same_dim(query[0], key[0], "the batch sizes of the query and the key")
    depth = same_dim(query[3], key[3], "the head sizes of the query and the key")
    same_shape(key[:3], value[:3], "the batch, heads and length of the key and the value")
    divided(query[1], "the number of query heads", key[1])
    return Heads(batch, query[1], query[2], past + key[2], depth, value[3])


def cached_length(
    past_key: Operand | None, past_value: Operand | None, key: Shape, value: Shape
) -> int:
    if past_key is None and past_value is None:
        return 0
    if past_key is None or past_value is None:
        raise ShapeError("the past keys and the past values must be given together")
    require_shape(past_key, "the past keys", with_dim(key, 2, UNKNOWN))
    require_shape(past_value, "the past values", with_dim(value, 2, past_key.shape[2]))
    return past_key.shape[2]


def appended(past: Array | None, new: Array) -> Array:
    return new if past is None else np.concatenate([past, new], axis=2)


def as_bias(allowed: Array, penalty: float = -np.inf) -> Array:
    return np.where(allowed, np.float32(0), np.float32(penalty))


def window_bias(
    queries: int, keys: int, offset: Array | int, left: int = -1, right: int = 0
) -> Array:
    """Lets a query see so many keys to each side of its own place, or all where that is -1."""
    places = np.reshape(offset, (-1, 1, 1, 1)) + np.arange(queries)[:, None]
    allowed = np.arange(keys) <= (places + min(right, keys + queries) if right >= 0 else keys)
    if left >= 0:
        allowed = allowed & (np.arange(keys) >= places - min(left, keys + queries))
    return as_bias(allowed)


def length_bias(lengths: Array, keys: int, penalty: float = -np.inf) -> Array:
    return as_bias(np.arange(keys) < lengths.reshape(-1, 1, 1, 1), penalty)


def _zeros_if_all_hidden(scores: Array, block: tuple[slice, ...]) -> tuple[Array, Array]:
    weights, sums = exponentials(scores)
    sums[sums == 0] = 1
    return weights, sums


def attend(
    query: Array,
    key: Array,
    value: Array,
    biases: Sequence[Array | None],
    scale: float | None,
    softcap: float = 0,
    record: int | None = None,
    weigh: Callable[[Array, tuple[slice, ...]], tuple[Array, Array]] = _zeros_if_all_hidden,
) -> tuple[Array, Array]:
    """softmax(query * key * scale + biases) * value. A query that may see no key gets zeros.

    The second result is empty, or has the scores at the stage that `record` names: 0 as
    multiplied, 1 capped, 2 with the biases, 3 as probabilities. `weigh` gives the numerators and
    denominators for a block of [batch, key heads, queries of each, positions].
    """
    batch, heads, queries, depth = query.shape
    groups, keys, value_depth = value.shape[1:]
    dtype = np.result_type(query, value)
    grouped = batch, groups, heads // groups, queries
    # Laid out so that joining the heads copies nothing.
    result = np.empty((batch, queries, *grouped[1:3], value_depth), dtype).transpose(0, 2, 3, 1, 4)
    recorded = np.empty((*grouped, 0 if record is None else keys), dtype)
    query = query.reshape(*grouped, depth)
    factor = max(depth, 1) ** -0.5 if scale is None else scale
    bias = None
    if felt := [each for each in biases if each is not None and each.any()]:
        bias = np.broadcast_to(reduce(np.add, felt), (batch, heads, queries, keys))
        bias = bias.reshape(*grouped, keys)
    for block in blocks(grouped, max(CACHED_ELEMENTS // max(keys, 1), _FEWEST_QUERIES)):
        scores = (query[block] * factor) @ key[block[:2]][:, :, None].mT
        if record == 0:
            recorded[block] = scores
        if softcap > 0:
            scores = softcap * np.tanh(scores / softcap)
        if record == 1:
            recorded[block] = scores
        if bias is not None:
            scores += bias[block]
        if record == 2:
            recorded[block] = scores
        weights, sums = weigh(scores, block)
        if record == 3:
            recorded[block] = weights / sums
        np.divide(weights @ value[block[:2]][:, :, None], sums, out=result[block])
    flat = batch, heads, queries
    return result.reshape(*flat, value_depth), recorded.reshape(*flat, recorded.shape[-1])


class Attending(Op):
    """An op whose cost is that of one attention."""

    library = "transformer"
    unit = "cube"
    lane_cycles = 9

    def sizes(self, *inputs: Any) -> Heads:
        """Check the inputs, of which only the shapes are read."""
        raise TypeError(f"{self.op_name} does not say how large its attention is")

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        return self.sizes(*inputs).products

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        return self.lane_cycles * prod(self.sizes(*inputs).scores)
