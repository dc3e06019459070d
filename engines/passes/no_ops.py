"""Nodes that change nothing, and moves that are simpler than they look."""

import numpy as np

from engines.ir.graph import Node, Value
from engines.ir.op import Op
from engines.ops.casts import Cast, CastLike
from engines.ops.elementwise import Add, Div, Max, Min, Mul, Pow, Sub, Sum
from engines.ops.movement import Concat, Expand, Pad, Slice, Split, Tile, Transpose
from engines.ops.sampling import Dropout, InferenceDropout
from engines.ops.views import Flatten, Identity, Reshape, Squeeze, Unsqueeze
from engines.passes.rewriting import Builder, rewriting_pass, rule


def _keeps_type(node: Node, value: Value) -> bool:
    return value.type == node.outputs[0].type and value.type.static


def reshape(build: Builder, value: Value, shape: tuple[int, ...]) -> Value:
    if value.shape == shape:
        return value
    return build(Reshape(allowzero=1), value, build.constant(shape, "int64"))


def cast(build: Builder, value: Value, dtype: str) -> Value:
    return value if value.dtype == dtype else build(Cast(dtype), value)


@rule(Identity)
def identity(op: Identity, node: Node, build: Builder) -> Value | None:
    return node.inputs[0]


@rule(Concat, Sum, Min, Max)
def single_operand(op: Op, node: Node, build: Builder) -> Value | None:
    return node.inputs[0] if len(node.inputs) == 1 else None


@rule(Dropout, InferenceDropout)
def idle_dropout(op: Op, node: Node, build: Builder) -> Value | None:
    mask_is_read = any(value.uses for value in node.outputs[1:])
    return node.inputs[0] if not mask_is_read and Dropout.is_identity(*node.inputs) else None


@rule(Cast)
def same_type_cast(op: Cast, node: Node, build: Builder) -> Value | None:
    """A cast to an 8-bit float saturates infinities, even from its own type."""
    same = node.operands[0].dtype == op.to and not op.to.startswith("float8")
    return node.inputs[0] if same else None


@rule(CastLike)
def plain_cast(op: CastLike, node: Node, build: Builder) -> Value | None:
    value, like = node.operands
    same = value.dtype == like.dtype and not like.dtype.startswith("float8")
    return value if same else build(op.as_cast(like.dtype), value)


@rule(Reshape, Flatten, Squeeze, Unsqueeze, Expand, Tile, Split)
def same_shape(op: Op, node: Node, build: Builder) -> Value | None:
    data = node.operands[0]
    return data if len(node.outputs) == 1 and _keeps_type(node, data) else None


@rule(Expand)
def expand_by_ones(op: Expand, node: Node, build: Builder) -> Value | None:
    data, result = node.operands[0].type, node.outputs[0].type
    if data.planned and result.planned and data.size == result.size > 0:
        return reshape(build, node.operands[0], result.shape)
    return None


@rule(Slice)
def whole_slice(op: Slice, node: Node, build: Builder) -> Value | None:
    steps = node.inputs[4] if len(node.inputs) > 4 else None
    forwards = steps is None or (steps.known and min(steps.ints(), default=1) > 0)
    return node.inputs[0] if forwards and _keeps_type(node, node.operands[0]) else None


@rule(Pad)
def empty_pad(op: Pad, node: Node, build: Builder) -> Value | None:
    data, pads = node.operands[:2]
    return data if pads.known and not any(pads.ints()) and _keeps_type(node, data) else None


@rule(Add, Sub, Mul, Div, Pow)
def neutral_operand(op: Op, node: Node, build: Builder) -> Value | None:
    """x * 1 and its kin. For floats x + 0 stays, because it turns -0.0 into 0.0."""
    left, right = node.operands
    for kept, other in [(left, right), (right, left)][: 2 if isinstance(op, Add | Mul) else 1]:
        if other.known and other.type.size == 1 and _keeps_type(node, kept):
            number = float(other.array().item())
            if isinstance(op, Add | Sub):
                exact = "int" in other.dtype or np.signbit(number) == isinstance(op, Add)
                if number == 0 and exact:
                    return kept
            elif number == 1:
                return kept
    return None


@rule(Transpose)
def simpler_transpose(op: Transpose, node: Node, build: Builder) -> Value | None:
    """Two in a row are one, and one that moves only axes of size 1 is a view."""
    source = data = node.operands[0]
    if not data.type.planned:
        return None
    order = op.order(data.rank)
    if inner := build.match(data, Transpose):
        source, first = inner[1].operands[0], inner[0].order(data.rank)
        order = tuple(first[axis] for axis in order)
    moved = [axis for axis in order if source.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(build, source, node.outputs[0].shape)
    return None if source is data else build(Transpose(order), source)


remove_no_ops = rewriting_pass(
    "remove_no_ops",
    "Removes nodes that change nothing, and merges transposes.",
    [
        identity,
        single_operand,
        idle_dropout,
        same_type_cast,
        plain_cast,
        same_shape,
        expand_by_ones,
        whole_slice,
        empty_pad,
        neutral_operand,
        simpler_transpose,
    ],
)
