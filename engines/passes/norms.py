"""LayerNorm and RMSNorm, written out. The core is found first; scale, bias and casts join it."""

from engines.ir.dtypes import HALF_TYPES
from engines.ir.graph import Node, Value
from engines.ir.op import Op
from engines.ops.casts import Cast
from engines.ops.elementwise import Add, Div, Mul, Pow, Reciprocal, Sqrt, Sub
from engines.ops.normalization import LayerNormalization
from engines.ops.reductions import ReduceMean
from engines.ops.transformer import RMSNormalization
from engines.passes.matching import either_order, made_by, number, replaceable
from engines.passes.rewriting import Builder, rewriting_pass, rule


def _under_power(value: Value, exponent: float) -> Value | None:
    node = value.producer
    if node and type(node.op) is Pow:
        return node.inputs[0] if number(node.operands[1]) == exponent else None
    if node and exponent == 2 and type(node.op) is Mul and node.inputs[0] is node.inputs[1]:
        return node.inputs[0]
    return node.inputs[0] if node and exponent == 0.5 and type(node.op) is Sqrt else None


def _under_inverse_root(value: Value) -> Value | None:
    node = made_by(value, Reciprocal, Div)
    if node and (type(node.op) is Reciprocal or number(node.operands[0]) == 1):
        return _under_power(node.operands[-1], 0.5)
    return _under_power(value, -0.5)


def _without_epsilon(value: Value) -> tuple[Value, float]:
    if node := made_by(value, Add):
        for variance, other in either_order(node):
            if (epsilon := number(other)) is not None:
                return variance, epsilon
    return value, 0.0


def _mean_axes(mean: Node) -> tuple[int, ...] | None:
    """The axes of a mean that keeps them, so that it broadcasts back over its input."""
    data, *axes = mean.operands
    assert isinstance(mean.op, ReduceMean)
    if not mean.op.keepdims or not data.type.static or not all(each.known for each in axes):
        return None
    return mean.op.reduced_axes(data.rank, axes[0] if axes else None)


def _norm(build: Builder, data: Value, radicand: Value) -> Value | None:
    variance, epsilon = _without_epsilon(radicand)
    mean = made_by(variance, ReduceMean)
    if mean is None or _under_power(mean.operands[0], 2) is not data:
        return None
    axes, kind, objection = _mean_axes(mean), "RMSNormalization", None
    centring = made_by(data, Sub)
    centre = centring and made_by(centring.operands[1], ReduceMean)
    if centring and centre and centre.inputs[0] is centring.inputs[0]:
        data, kind = centring.operands[0], "LayerNormalization"
        if _mean_axes(centre) != axes:
            objection = "its mean and its variance differ in their axes or in keepdims"
    if not axes:
        objection = f"'{mean.name}' does not keep its axes, or they are not known"
    elif axes != tuple(range(axes[0], data.rank)):
        objection = f"it reduces the axes {list(axes)}, and {kind} reduces the last ones"
    elif data.type != build.root.outputs[0].type:
        objection = "a constant changes the rank of its result"
    if not replaceable(build, [data], objection):
        return None
    assert axes
    op = RMSNormalization if kind == "RMSNormalization" else LayerNormalization
    return build.recognised(op(axes[0] - data.rank, epsilon), data, build.constant(1, data.dtype))


@rule(Div)
def divided_by_root(op: Div, node: Node, build: Builder) -> Value | None:
    radicand = _under_power(node.operands[1], 0.5)
    return radicand and _norm(build, node.operands[0], radicand)


@rule(Mul)
def times_inverse_root(op: Mul, node: Node, build: Builder) -> Value | None:
    for data, factor in either_order(node):
        if (radicand := _under_inverse_root(factor)) and (norm := _norm(build, data, radicand)):
            return norm
    return None


def _found_norm(build: Builder, value: Value) -> Node | None:
    """A norm that this pass made, that has no bias yet, and that only the root reads."""
    node = value.producer
    if node and node in build.context.recognised and value.uses == 1 and len(node.inputs) == 2:
        is_norm = isinstance(node.op, LayerNormalization | RMSNormalization)
        return node if is_norm and node.hints == build.root.hints else None
    return None


@rule(Mul, Add)
def scale_or_bias(op: Op, node: Node, build: Builder) -> Value | None:
    for normalised, parameter in either_order(node):
        norm = _found_norm(build, normalised)
        if norm is None or normalised.type != node.outputs[0].type or not parameter.type.static:
            continue
        assert isinstance(norm.op, LayerNormalization | RMSNormalization)
        data, scale = norm.operands
        if any(dim != 1 for dim in parameter.shape[: norm.op.axis]):
            continue
        if isinstance(op, Mul) and number(scale) == 1:
            return build.recognised(norm.op, data, parameter)
        if isinstance(op, Add) and isinstance(norm.op, LayerNormalization):
            return build.recognised(norm.op, data, scale, parameter)
    return None


@rule(Cast)
def casts_around_norm(op: Cast, node: Node, build: Builder) -> Value | None:
    """A norm's kernel works in float32 by itself."""
    norm = _found_norm(build, node.operands[0])
    widening = norm and number(norm.operands[1]) == 1 and build.match(norm.inputs[0], Cast)
    if not norm or not widening or op.to not in HALF_TYPES:
        return None
    data = widening[1].operands[0]
    if data.dtype != op.to or op.to not in build.context.target.vector_types:
        return None
    return build.recognised(norm.op, data, build.constant(1, op.to))


recognise_norms = rewriting_pass(
    "recognise_norms",
    "Replaces a LayerNorm or RMSNorm that is written out by one op.",
    [divided_by_root, times_inverse_root, scale_or_bias, casts_around_norm],
)
