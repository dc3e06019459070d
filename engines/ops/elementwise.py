"""Arithmetic, element by element."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import Op, op
from engines.ir.types import Shape, TensorType, broadcast
from engines.ops.operands import require_choice
from engines.ops.special import erf


class Elementwise(Op):
    """An op whose inputs broadcast against each other."""

    elementwise = True

    def infer_shape(self, *inputs: Any, **_: Any) -> Shape:
        return broadcast(*(value.shape for value in inputs))


class Ufunc(Elementwise):
    """An op that is one numpy function."""

    function: ClassVar[np.ufunc]

    def compute(self, *inputs: Array) -> Array:
        result: Array = self.function(*inputs)
        return result


class Variadic(Ufunc):
    """A function of two inputs, folded over any number of them."""

    def compute(self, *inputs: Array) -> Array:
        return reduce(self.function, inputs)

    def work(self, inputs: Sequence[TensorType | None], outputs: Sequence[TensorType]) -> float:
        return max(len(inputs) - 1, 1) * outputs[0].size


@op
class Add(Ufunc):
    """a + b"""

    function = np.add


@op
class Sub(Ufunc):
    """a - b"""

    function = np.subtract


@op
class Mul(Ufunc):
    """a * b"""

    function = np.multiply


def _require_divisor(divisor: Array) -> None:
    if divisor.dtype.kind in "iu" and not divisor.all():
        raise ZeroDivisionError("an integer is divided by zero")


def divide(a: Array, b: Array) -> Array:
    """Division in the inputs' own type: integers round toward zero."""
    _require_divisor(b)
    quotient: Array = (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b
    return quotient


@op
class Div(Elementwise):
    """a / b, which for integers rounds toward zero."""

    lane_cycles = 2

    def compute(self, a: Array, b: Array) -> Array:
        return divide(a, b)


@op
class Mod(Elementwise):
    """The remainder, with the divisor's sign or, under `fmod`, the dividend's."""

    lane_cycles = 5
    fmod: int = 0

    def infer_dtype(self, a: Value, b: Value) -> str:
        require_choice("fmod", self.fmod, (0, 1))
        return a.dtype

    def compute(self, a: Array, b: Array) -> Array:
        _require_divisor(b)
        remainder: Array = np.fmod(a, b) if self.fmod else np.mod(a, b)
        return remainder


@op
class Pow(Elementwise):
    """Raise to a power. The result has the base's type."""

    lane_cycles = 5

    def compute(self, base: Array, exponent: Array) -> Array:
        result: Array
        power = exponent.item() if exponent.size == 1 and exponent.ndim <= base.ndim else None
        if power in (2, 3):
            result = base * base
            if power == 3:
                result *= base
        elif base.dtype.kind == "f":
            result = np.power(base, exponent)
        elif exponent.dtype.kind == "f":
            result = np.power(base, exponent, dtype=np.float64)
        else:
            # A negative power is a fraction, which truncates to 0 unless the base is 1 or -1.
            whole = np.power(base, np.where(exponent < 0, exponent % 2, exponent).astype(np.int64))
            result = np.where((exponent < 0) & (np.abs(base) != 1), 0, whole)
        return result


@op
class Min(Variadic):
    """The least of the inputs; NaN wins."""

    any_type = True
    function = np.minimum


@op
class Max(Variadic):
    """The greatest of the inputs; NaN wins."""

    any_type = True
    function = np.maximum


@op
class Sum(Variadic):
    """The sum of the inputs."""

    function = np.add


@op
class Mean(Variadic):
    """The mean of the inputs."""

    function = np.add

    def compute(self, *inputs: Array) -> Array:
        return super().compute(*inputs) / len(inputs)


@op
class Erf(Elementwise):
    """The error function."""

    lane_cycles = 12

    def compute(self, x: Array) -> Array:
        return erf(x)


@op
class Neg(Ufunc):
    """The negative."""

    function = np.negative


@op
class Abs(Ufunc):
    """The absolute value."""

    function = np.absolute


@op
class Sign(Ufunc):
    """The sign: -1, 0 or 1."""

    function = np.sign
    lane_cycles = 2


@op
class Floor(Ufunc):
    """Round down."""

    function = np.floor


@op
class Ceil(Ufunc):
    """Round up."""

    function = np.ceil


@op
class Round(Ufunc):
    """Round to the nearest whole number, halves to even."""

    function = np.rint


@op
class Sqrt(Ufunc):
    """The square root."""

    function = np.sqrt
    lane_cycles = 2


@op
class Reciprocal(Ufunc):
    """One over the input."""

    function = np.reciprocal
    lane_cycles = 2


@op
class Exp(Ufunc):
    """The exponential."""

    function = np.exp
    lane_cycles = 2


@op
class Expm1(Ufunc):
    """The exponential less 1, accurate near 0."""

    function = np.expm1
    lane_cycles = 6


@op
class Log(Ufunc):
    """The natural logarithm."""

    function = np.log
    lane_cycles = 2


@op
class Log1p(Ufunc):
    """The logarithm of 1 + x, accurate near 0."""

    function = np.log1p
    lane_cycles = 6


@op
class Sin(Ufunc):
    """The sine."""

    function = np.sin
    lane_cycles = 12


@op
class Cos(Ufunc):
    """The cosine."""

    function = np.cos
    lane_cycles = 12


@op
class Tan(Ufunc):
    """The tangent."""

    function = np.tan
    lane_cycles = 16


@op
class Asin(Ufunc):
    """The inverse sine."""

    function = np.arcsin
    lane_cycles = 16


@op
class Acos(Ufunc):
    """The inverse cosine."""

    function = np.arccos
    lane_cycles = 16


@op
class Atan(Ufunc):
    """The inverse tangent."""

    function = np.arctan
    lane_cycles = 16


@op
class Sinh(Ufunc):
    """The hyperbolic sine."""

    function = np.sinh
    lane_cycles = 6


@op
class Cosh(Ufunc):
    """The hyperbolic cosine."""

    function = np.cosh
    lane_cycles = 6


@op
class Asinh(Ufunc):
    """The inverse hyperbolic sine."""

    function = np.arcsinh
    lane_cycles = 8


@op
class Acosh(Ufunc):
    """The inverse hyperbolic cosine."""

    function = np.arccosh
    lane_cycles = 8


@op
class Atanh(Ufunc):
    """The inverse hyperbolic tangent."""

    function = np.arctanh
    lane_cycles = 8
