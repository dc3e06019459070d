"""The rotary embedding: x * cos + turned(x) * sin."""

from engines.ir.graph import Node, Value
from engines.ops.elementwise import Add, Mul, Neg
from engines.ops.movement import Concat, Slice, Split
from engines.ops.recognised import WideRotaryEmbedding
from engines.passes.matching import either_order, made_by, replaceable, scaled_once, would_fall_back
from engines.passes.rewriting import Builder, rewriting_pass, rule


def _behind_view(value: Value) -> Value:
    node = value.producer
    return node.operands[0] if node and node.op.unit == "view" else value


def _features(part: Value, data: Value) -> range | None:
    """Which of the data's last axis this part is, where it is whole on all other axes."""
    node = made_by(part, Slice, Split)
    if node is None or node.inputs[0] is not data or part.shape[:-1] != data.shape[:-1]:
        return None
    if type(node.op) is Split:
        start = sum(each.shape[-1] for each in node.outputs[: node.outputs.index(part)])
        return range(start, start + part.shape[-1])
    if not all(value.known for value in node.operands[1:]):
        return None
    given = [*node.inputs[1:], None, None][:4]
    starts, ends, axes, steps = (value.ints() if value else () for value in given)
    steps = steps or (1,) * len(starts)
    for axis, *bounds in zip(axes or range(len(starts)), starts, ends, steps, strict=True):
        if axis % data.rank == data.rank - 1 and min(steps) > 0:
            return range(data.shape[-1])[slice(*bounds)]
    return None


def _negated(value: Value) -> Value | None:
    if node := made_by(value, Neg):
        return node.inputs[0]
    scaled = scaled_once(value.producer)
    return scaled[0] if scaled and scaled[1] == -1 else None


def _turned(build: Builder, data: Value, turned: Value, cos: Value, sin: Value) -> Value | None:
    """`turned` joins the negated second of each pair with the first: as halves, or alternately."""
    joined = _behind_view(turned)
    concat = made_by(joined, Concat)
    if concat is None or len(concat.inputs) != 2 or not data.type.static or not data.rank:
        return None
    assert isinstance(concat.op, Concat)
    interleaved = joined.shape == (*data.shape[:-1], data.shape[-1] // 2, 2)
    head, tail = map(_behind_view, concat.operands) if interleaved else concat.operands
    negated = _negated(head)
    second, first = negated and _features(negated, data), _features(tail, data)
    if not first or not second or (concat.op.axis + 1) % joined.rank:
        return None
    features, half = range(data.shape[-1]), data.shape[-1] // 2
    pairs = (features[::2], features[1::2]) if interleaved else (features[:half], features[half:])
    objection = would_fall_back(build.root, build.context)
    if (first, second) != pairs or len(first) != len(second):
        objection = "the parts that it swaps are not the two sides of each pair of features"
    elif not data.type == turned.type == build.root.outputs[0].type:
        objection = "its tables are larger than the tensor that they turn"
    if not replaceable(build, [data, cos, sin], objection):
        return None
    return build.recognised(WideRotaryEmbedding(int(interleaved)), data, cos, sin)


@rule(Add)
def rotary(op: Add, node: Node, build: Builder) -> Value | None:
    for left, right in either_order(node):
        straight, across = made_by(left, Mul), made_by(right, Mul)
        if straight is None or across is None:
            return None
        for data, cos in either_order(straight):
            for turned, sin in either_order(across):
                if result := _turned(build, data, turned, cos, sin):
                    return result
    return None


recognise_rotary = rewriting_pass(
    "recognise_rotary", "Replaces a rotary embedding that is written out by one op.", [rotary]
)
