"""Attention, found by walking from the product with the values back to that with the keys."""

from dataclasses import dataclass, field
from math import isfinite, prod

from engines.ir.graph import Node, Value
from engines.ir.op import Op
from engines.ir.types import Shape
from engines.ops.activations import Tanh
from engines.ops.casts import Cast
from engines.ops.contrib.fused import FusedMatMul
from engines.ops.elementwise import Add, Max, Mul
from engines.ops.logic import IsNaN, Where
from engines.ops.matmul import MatMul, swapped
from engines.ops.movement import Expand, Tile, Transpose
from engines.ops.recognised import MaskedAttention, Masking
from engines.ops.softmax import FlatSoftmax, Softmax
from engines.passes.matching import (
    either_order,
    made_by,
    number,
    replaceable,
    scaled_once,
    would_fall_back,
)
from engines.passes.no_ops import reshape
from engines.passes.rewriting import Builder, rewriting_pass, rule
from engines.passes.sensitivity import FLOATS

_MOST_STEPS = 10
"""Between the softmax and a product. It keeps the search short on any graph."""
_COMBINING: dict[type[Op], Masking] = {Add: "add", Mul: "multiply", Max: "at_least"}


def _by_head(shape: Shape) -> Shape:
    """As [batch, heads, queries, keys], with all that is before the heads in the batch."""
    return prod(shape[:-3]), *(1, *shape)[-3:]


@dataclass(slots=True)
class _Scores:
    """A product of queries and keys, and what has been done to it."""

    product: Node
    query: Value
    keys: Value
    """With a column for each position."""
    scale: float = 1.0
    softcap: float = 0.0
    maskings: list[Masking] = field(default_factory=list)
    masks: list[Value] = field(default_factory=list)
    masked_shapes: list[Shape] = field(default_factory=list)
    """For each mask, that which the scores had."""
    shapes: set[Shape] = field(default_factory=set)
    """By head, those that the scores had where a mask was broadcast over them."""
    full_shape: Shape | None = None
    """The last that they had where a mask had a matrix for each of theirs."""

    @property
    def shape(self) -> Shape:
        return next(iter(self.shapes), _by_head(self.full_shape or self.product.outputs[0].shape))

    def masked(self, masking: Masking, shape: Shape, *operands: Value) -> "_Scores":
        self.maskings.append(masking)
        self.masks += operands
        self.masked_shapes += [shape] * len(operands)
        for stack in {prod(operand.shape[:-2]) for operand in operands} - {1}:
            if stack == prod(shape[:-2]):
                self.full_shape = shape
            else:
                self.shapes.add(_by_head(shape))
        return self


def _same_matrices(source: Value, value: Value) -> bool:
    return source.shape[-2:] == value.shape[-2:] and source.type.static == value.type.static


def _same_rows(value: Value) -> Value:
    """Look through casts between floats, and through views that only regroup the matrices."""
    for _ in range(_MOST_STEPS):
        node = value.producer
        if node is None or not (node.op.unit == "view" or type(node.op) is Cast):
            break
        source = node.operands[0]
        if source.dtype not in FLOATS or not _same_matrices(source, value):
            break
        value = source
    return value


def _factors(build: Builder, product: Node) -> tuple[Value, Value]:
    """The operands of a product, with the transposes that it holds written out."""
    first, second = product.operands
    if not isinstance(product.op, FusedMatMul) or not (first.type.static and second.type.static):
        return first, second
    orders = product.op.reordered(tuple(range(first.rank)), tuple(range(second.rank)))
    first, second = (
        value if order == tuple(sorted(order)) else build(Transpose(order), value)
        for value, order in zip((first, second), orders, strict=True)
    )
    return first, second


def _scores(build: Builder, value: Value, steps: int = _MOST_STEPS) -> _Scores | None:
    value = _same_rows(value)
    node, shape = value.producer, value.shape
    if node is None or value.constant or not steps:
        return None
    if type(node.op) is MatMul:
        return _Scores(node, node.operands[0], node.operands[1])
    if isinstance(node.op, FusedMatMul):
        return _Scores(node, *_factors(build, node), node.op.alpha)
    if scaled := scaled_once(node):
        return _scaled(build, *scaled, steps - 1)
    options: list[tuple[Value, Masking, tuple[Value, ...]]] = []
    if masking := _COMBINING.get(type(node.op)):
        options = [(data, masking, (mask,)) for data, mask in either_order(node)]
    elif type(node.op) is Where:
        condition, chosen, other = node.operands
        options = [
            (chosen, "fill_unless", (condition, other)),
            (other, "fill_where", (condition, chosen)),
        ]
    for data, masking, operands in options:
        if data.shape == shape and (found := _scores(build, data, steps - 1)):
            return found.masked(masking, shape, *operands)
    return None


def _scaled(build: Builder, data: Value, factor: float, steps: int) -> _Scores | None:
    cap = made_by(data, Tanh)
    found = _scores(build, cap.operands[0] if cap else data, steps)
    if found is None:
        return None
    plain = not found.maskings and not found.softcap
    if cap and not (plain and factor > 0):
        return None
    if not plain:
        return found.masked("multiply", data.shape, build.constant(factor, "float32"))
    found.scale *= factor
    found.softcap = factor if cap else 0.0
    return found


def _unguarded(value: Value) -> Value | None:
    """The p of where(isnan(p), 0, p)."""
    node = made_by(value, Where)
    test = node and made_by(node.inputs[0], IsNaN)
    if node and test and test.inputs[0] is node.inputs[2] and number(node.operands[1]) == 0:
        return node.inputs[2] if node.operands[2].shape == value.shape else None
    return None


def _without_scale(build: Builder, value: Value) -> tuple[Value, float]:
    found = build.match(value, Op)
    return (scaled_once(found[1]) if found else None) or (value, 1.0)


def _regrouped(build: Builder, value: Value) -> Value:
    found = build.match(value, Op)
    if found and found[0].unit == "view" and _same_matrices(found[1].operands[0], value):
        return found[1].operands[0]
    return value


def _untransposed(build: Builder, keys: Value) -> Value:
    """The keys with a row for each position."""
    source = _regrouped(build, keys)
    order = tuple(range(source.rank))
    if found := build.match(source, Transpose):
        order, source = found[0].order(source.rank), found[1].operands[0]
    order = swapped(order, 1)
    if order != tuple(sorted(order)):
        source = build(Transpose(order), source)
    shape = swapped(keys.shape, 1)
    origin = _regrouped(build, source)
    return reshape(build, origin if origin.shape == shape else source, shape)


def _unrepeated(build: Builder, value: Value, batch: int) -> Value | None:
    """The heads of which each is repeated for a group of queries: [batch, groups, 1, ...]."""
    repeated = _regrouped(build, value)
    expanded, tiled = build.match(repeated, Expand), build.match(repeated, Tile)
    found = expanded or tiled
    if found and repeated.rank == 5 and repeated.shape[0] == batch:
        source = found[1].operands[0]
        if source.shape == (*repeated.shape[:2], 1, *repeated.shape[3:]):
            return source
    return None


def _mask_by_head(build: Builder, mask: Value, over: Shape, batch: int, heads: int) -> Value:
    """A mask that was broadcast `over` scores of some shape, for the scores by head."""
    if prod(mask.shape[:-2]) == batch * heads > 1:
        return reshape(build, mask, (batch, heads, *mask.shape[-2:]))
    if 1 < prod(mask.shape[:-3]) < batch:
        # Such as one for each window, which all images of the batch share.
        mask = build(Expand(), mask, build.constant((*over[:-3], 1, 1, 1), "int64"))
    return reshape(build, mask, _by_head(mask.shape)) if mask.rank > 4 else mask


def _objection(node: Node, softmax: Node, scores: _Scores) -> str | None:
    assert isinstance(softmax.op, Softmax | FlatSoftmax)
    tensors, made = [scores.query, scores.keys, node.operands[1]], scores.product.outputs[0]
    if not all(value.type.static and value.type.size for value in tensors + scores.masks):
        return "its tensors are empty or sized at run time"
    if min(value.rank for value in tensors) < 2:
        return "it multiplies vectors"
    if (softmax.op.axis + 1) % softmax.outputs[0].rank:
        return f"'{softmax.name}' is not over the keys, which are the last axis"
    if len({value.dtype for value in tensors}) > 1:
        return "its queries and its values differ in type"
    if len(scores.shapes) > 1:
        return "its masks need more axes than batch, heads, queries and keys"
    stacks = [prod(value.shape[:-2]) for value in (*tensors, node.outputs[0])]
    shared = all(value.shape[:-2] == (*made.shape[:1], 1) for value in tensors[1:])
    shared = shared and made.rank == node.operands[0].rank == 4 and scores.shape == made.shape
    if shared and made.shape == node.operands[0].shape:
        del stacks[1:3]
    if set(stacks) != {prod(made.shape[:-2])}:
        return "its queries, keys and values are broadcast against each other"
    return None


@rule(MatMul)
def attention(op: MatMul, node: Node, build: Builder) -> Value | None:
    weights, value = _same_rows(node.operands[0]), node.operands[1]
    unguarded = _unguarded(weights)
    softmax = made_by(_same_rows(unguarded or weights), Softmax, FlatSoftmax)
    scores = softmax and _scores(build, softmax.operands[0])
    if not softmax or not scores:
        return None
    query, keys = scores.query, scores.keys
    objection = _objection(node, softmax, scores) or would_fall_back(node, build.context)
    if not replaceable(build, [*scores.product.operands, value, *scores.masks], objection):
        return None

    (query, on_query), (keys, on_keys) = _without_scale(build, query), _without_scale(build, keys)
    key, on_key = _without_scale(build, _untransposed(build, keys))
    scale = scores.scale * on_query * on_keys * on_key
    if not isfinite(scale):
        return None
    batch, heads = scores.shape[:2]
    few_keys, few_values = _unrepeated(build, key, batch), _unrepeated(build, value, batch)
    if few_keys and few_values and few_keys.shape[1] == few_values.shape[1]:
        key, value = few_keys, few_values
    by_head = [
        reshape(build, each, (batch, prod(each.shape[:-2]) // batch, *each.shape[-2:]))
        for each in (query, key, value)
    ]
    fused = MaskedAttention(scale, scores.softcap, tuple(scores.maskings), unguarded is not None)
    masks = [
        _mask_by_head(build, mask, over, batch, heads)
        for mask, over in zip(scores.masks, scores.masked_shapes, strict=True)
    ]
    result = reshape(build, build.recognised(fused, *by_head, *masks), node.outputs[0].shape)
    for made in build.made:
        if made.op is not fused:
            made.origins = ()
    return result


recognise_attention = rewriting_pass(
    "recognise_attention", "Replaces an attention that is written out by one op.", [attention]
)
