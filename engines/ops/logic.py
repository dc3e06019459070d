"""Comparisons, truth values, selection and bits."""

import numpy as np

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.op import op
from engines.ops.elementwise import Elementwise, Ufunc
from engines.ops.operands import require_choice


class Predicate(Ufunc):
    """A function whose result is true or false."""

    any_type = True

    def infer_dtype(self, *inputs: Value) -> str:
        return "bool"


@op
class Equal(Predicate):
    """Whether a = b."""

    function = np.equal


@op
class Less(Predicate):
    """Whether a < b."""

    function = np.less


@op
class LessOrEqual(Predicate):
    """Whether a <= b."""

    function = np.less_equal


@op
class Greater(Predicate):
    """Whether a > b."""

    function = np.greater


@op
class GreaterOrEqual(Predicate):
    """Whether a >= b."""

    function = np.greater_equal


@op
class And(Predicate):
    """Whether both are true."""

    function = np.logical_and


@op
class Or(Predicate):
    """Whether either is true."""

    function = np.logical_or


@op
class Xor(Predicate):
    """Whether exactly one is true."""

    function = np.logical_xor


@op
class Not(Predicate):
    """Whether the input is false."""

    function = np.logical_not


@op
class IsNaN(Predicate):
    """Whether the input is NaN."""

    function = np.isnan


@op
class IsInf(Predicate):
    """Whether the input is an infinity of a sign that is asked for."""

    detect_negative: int = 1
    detect_positive: int = 1

    def compute(self, *inputs: Array) -> Array:
        (x,) = inputs
        wanted = np.where(np.signbit(x), bool(self.detect_negative), bool(self.detect_positive))
        found: Array = np.isinf(x) & wanted
        return found


@op
class Where(Elementwise):
    """Take `x` where the condition holds, and `y` elsewhere."""

    any_type = True

    def infer_dtype(self, condition: Value, x: Value, y: Value) -> str:
        return x.dtype

    def compute(self, condition: Array, x: Array, y: Array) -> Array:
        return np.where(condition, x, y)


@op
class BitwiseAnd(Ufunc):
    """The bits set in both."""

    function = np.bitwise_and


@op
class BitwiseOr(Ufunc):
    """The bits set in either."""

    function = np.bitwise_or


@op
class BitwiseXor(Ufunc):
    """The bits set in exactly one."""

    function = np.bitwise_xor


@op
class BitwiseNot(Ufunc):
    """Flip every bit."""

    function = np.invert


@op
class BitShift(Elementwise):
    """Shift bits. A count outside the type's width shifts them all out."""

    direction: str

    def infer_dtype(self, x: Value, count: Value) -> str:
        require_choice("direction", self.direction, ("LEFT", "RIGHT"))
        return x.dtype

    def compute(self, x: Array, count: Array) -> Array:
        return x << count if self.direction == "LEFT" else x >> count
