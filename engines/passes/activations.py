"""GELU, SiLU and their gated forms, written out."""

from math import pi, sqrt

import numpy as np

from engines.ir.graph import Node, Value
from engines.ir.op import Op
from engines.ops.activations import GeGLU, Gelu, Sigmoid, SwiGLU, Swish, Tanh
from engines.ops.elementwise import Add, Div, Erf, Mul, Pow
from engines.passes.matching import (
    about,
    either_order,
    made_by,
    number,
    replaceable,
    scaled_once,
    unscaled,
)
from engines.passes.rewriting import Builder, rewriting_pass, rule

Polynomial = list[float]
"""Coefficients, from the constant term up."""

_ARGUMENTS: dict[type[Op], list[float]] = {
    Erf: [0, sqrt(0.5)],
    Tanh: [0, sqrt(2 / pi), 0, 0.044715 * sqrt(2 / pi)],
}
_DEEPEST = 6


def _polynomial(value: Value, x: Value, depth: int = _DEEPEST) -> Polynomial | None:
    """A value as a polynomial in x, however its terms are ordered and bracketed."""
    if value is x:
        return [0, 1]
    if (constant := number(value)) is not None:
        return [constant]
    node = made_by(value, Add, Mul, Div, Pow) if depth else None
    left = node and _polynomial(node.operands[0], x, depth - 1)
    right = node and left and _polynomial(node.operands[1], x, depth - 1)
    if not (node and left and right):
        return None
    if type(node.op) is Add:
        longer, shorter = sorted((left, right), key=len, reverse=True)
        return [a + b for a, b in zip(longer, shorter, strict=False)] + longer[len(shorter) :]
    if type(node.op) is Mul:
        return list(np.convolve(left, right).tolist())
    if len(right) > 1 or not right[0]:
        return None
    if type(node.op) is Div:
        return [term / right[0] for term in left]
    return [0.0] * int(right[0]) + [1] if left == [0, 1] and right[0] in (2, 3) else None


def _one_plus_curve(value: Value) -> tuple[Node, float] | None:
    """The Erf or Tanh to which this value adds a number, and the number."""
    if node := made_by(value, Add):
        for curved, other in either_order(node):
            if (curve := made_by(curved, Erf, Tanh)) and (offset := number(other)) is not None:
                return curve, offset
    return None


@rule(Mul, Div)
def gelu(op: Mul | Div, node: Node, build: Builder) -> Value | None:
    """x * (1 + curve(p(x))) / 2, with the half on any factor."""
    product, outer = node, 1.0
    if halved := scaled_once(node):
        if not (inner := made_by(halved[0], Mul)):
            return None
        product, outer = inner, halved[1]
    if type(product.op) is not Mul:
        return None
    factors = [unscaled(value) for value in product.operands]
    for (x, first), (gate, second) in (factors, factors[::-1]):
        found = _one_plus_curve(gate)
        terms = found and _polynomial(found[0].operands[0], x)
        if not (found and terms):
            continue
        curve, offset = found
        actual, wanted = [outer * first * second, offset, *terms], _ARGUMENTS[type(curve.op)]
        expected, objection = [0.5, 1, *wanted], None
        if len(actual) != len(expected) or not all(
            about(a, b, x.dtype) for a, b in zip(actual, expected, strict=True)
        ):
            objection = f"its constants are {_listed(actual)}, and GELU's are {_listed(expected)}"
        elif x.type != node.outputs[0].type:
            objection = "a constant changes the rank of its result"
        if replaceable(build, [x], objection):
            return build.recognised(Gelu("tanh" if type(curve.op) is Tanh else "none"), x)
    return None


def _listed(constants: list[float]) -> str:
    return ", ".join(f"{constant:.6g}" for constant in constants if constant)


@rule(Mul)
def swish(op: Mul, node: Node, build: Builder) -> Value | None:
    for x, gate in either_order(node):
        if sigmoid := made_by(gate, Sigmoid):
            argument, alpha = unscaled(sigmoid.operands[0])
            if argument is x and replaceable(build, [x]):
                return build.recognised(Swish(alpha), x)
    return None


@rule(Mul)
def gated_unit(op: Mul, node: Node, build: Builder) -> Value | None:
    for gate, linear in either_order(node):
        activation = made_by(gate, Swish, Gelu)
        if activation and gate.type == linear.type and gate is not linear and not linear.constant:
            x, curve = activation.operands[0], activation.op
            if replaceable(build, [x, linear]):
                assert isinstance(curve, Swish | Gelu)
                gated = GeGLU(curve.approximate) if isinstance(curve, Gelu) else SwiGLU(curve.alpha)
                return build.recognised(gated, x, linear)
    return None


recognise_activations = rewriting_pass(
    "recognise_activations",
    "Replaces a GELU, SiLU, SwiGLU or GeGLU that is written out by one op.",
    [gelu, swish, gated_unit],
)
