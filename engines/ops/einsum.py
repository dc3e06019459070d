"""Einstein summation."""

import re
from collections import Counter
from collections.abc import Sequence
from math import prod
from string import ascii_letters
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import Shape, ShapeError, broadcast, same_dim
from engines.ops.matmul import CubeOp, Inputs, Outputs, Products

_TERM = r"[a-zA-Z]*(?:\.\.\.[a-zA-Z]*)?"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


class Labels(NamedTuple):
    """An equation with a letter for every axis, those of its ellipses too."""

    inputs: list[str]
    output: str
    sizes: dict[str, int]


def _terms(equation: str) -> tuple[list[str], str]:
    parsed = _EQUATION.fullmatch(equation.replace(" ", ""))
    if parsed is None:
        raise ShapeError(f"{equation!r} is not an equation such as 'ij,jk->ik'")
    left, right = parsed.groups()
    if right is None:
        once = (letter for letter, count in Counter(left).items() if count == 1)
        right = "..." + "".join(sorted(filter(str.isalpha, once)))
    return left.split(","), right


def _labelled(equation: str, shapes: Sequence[Shape]) -> Labels:
    terms, right = _terms(equation)
    if len(terms) != len(shapes):
        raise ShapeError(f"{equation!r} takes {len(terms)} inputs, but there are {len(shapes)}")
    spare = [letter for letter in ascii_letters if letter not in equation]
    inputs, widest = [], ""
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        hidden = "".join(spare[: max(len(shape) - len(term.replace("...", "")), 0)][::-1])
        letters = term.replace("...", hidden)
        if len(letters) != len(shape):
            raise ShapeError(f"the term {term!r} does not fit the shape {list(shape)}")
        own: dict[str, int] = {}
        for letter, dim in zip(letters, shape, strict=True):
            own[letter] = same_dim(own.get(letter, dim), dim, f"the axes {letter!r} of one input")
            (sizes[letter],) = broadcast((sizes.get(letter, 1),), (dim,))
        inputs.append(letters)
        widest = max(widest, hidden, key=len)
    output = right.replace("...", widest)
    if len(set(output)) != len(output) or not set(output) <= set(sizes):
        raise ShapeError(
            f"each letter of the result {right!r} must be new, and name an input's axis"
        )
    return Labels(inputs, output, sizes)


@op
class Einsum(CubeOp):
    """Multiply the inputs, and sum over the axes whose letters the result lacks."""

    equation: str
    cube_inputs = tuple(range(len(ascii_letters)))

    def specialized(self) -> Op:
        left, arrow, right = self.equation.partition("->")
        counts = Counter(letter for term in left.split(",") for letter in set(term))
        shared = {letter for letter, count in counts.items() if count > 1 and letter.isalpha()}
        return self if shared - set(right if arrow else "") else VectorEinsum(**asdict(self))

    def infer_shape(self, *inputs: Value) -> Shape:
        labels = _labelled(self.equation, [value.shape for value in inputs])
        return tuple(labels.sizes[letter] for letter in labels.output)

    def compute(self, *inputs: Array) -> Array:
        terms, output, sizes = _labelled(self.equation, [array.shape for array in inputs])
        if not all(sizes.values()):
            return np.zeros([sizes[letter] for letter in output], inputs[0].dtype)
        return np.asarray(np.einsum(f"{','.join(terms)}->{output}", *inputs, optimize="greedy"))

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        """As if the inputs were multiplied from left to right."""
        terms, output, sizes = _labelled(self.equation, [t.shape for t in inputs if t is not None])
        found: Products = []
        left = set(terms[0])
        for index, term in enumerate(terms[1:], start=2):
            right, kept = set(term), set(output).union(*terms[index:])
            sides = left & right & kept, (left - right) & kept, (left & right) - kept
            count, m, k, n = (
                prod(map(sizes.__getitem__, s)) for s in (*sides, (right - left) & kept)
            )
            found.append((count, m, k, n))
            left = (left | right) & kept
        return found


@op
class VectorEinsum(Einsum):
    """An Einsum that holds no matrix product: it transposes, sums or multiplies elements."""

    op_name = "Einsum"
    opsets = range(0)
    unit = "vector"

    def products(self, inputs: Inputs, outputs: Outputs) -> Products:
        return []

    def work(self, inputs: Inputs, outputs: Outputs) -> float:
        return len(inputs) * max(t.size for t in (*inputs, *outputs) if t is not None)
