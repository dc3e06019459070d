"""Tensor types, and what shape rules share."""

from collections.abc import Iterable
from functools import cached_property, lru_cache
from math import prod
from typing import Any, NamedTuple, NoReturn

from engines.ir.dtypes import ITEM_BYTES, PACKED_BITS

Shape = tuple[int, ...]

RUN_TIME = -1
"""A dimension whose size is known only at run time."""
UNKNOWN_RANK: Shape = (-2,)


class ShapeError(Exception):
    """An op does not accept these inputs. The message is shown to the user."""


class Undecidable(Exception):
    """A shape rule asked something that is known only at run time."""


class _Unknown(int):
    def _absorb(self, *_: Any) -> "_Unknown":
        return self

    def _refuse(self, *_: Any) -> NoReturn:
        raise Undecidable

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _absorb
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = __abs__ = _absorb
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = _refuse
    __truediv__ = __rtruediv__ = __float__ = __int__ = __divmod__ = __rdivmod__ = _refuse
    __hash__ = int.__hash__

    def __repr__(self) -> str:
        return "?"


UNKNOWN: int = _Unknown(RUN_TIME)
"""A run-time dimension, as a shape rule sees it and returns it.

Integer arithmetic on it gives UNKNOWN, and comparing it raises Undecidable, which leaves the
result's rank unknown. So a rule written for known sizes is never wrong about unknown ones.
Test for it with `is`.
"""


class _TypeFields(NamedTuple):
    dtype: str
    shape: Shape
    layout: str = "ND"


class TensorType(_TypeFields):
    """It keeps its answers, since a few types serve most of a model's tensors."""

    @cached_property
    def static(self) -> bool:
        """Whether the shape is known at compile time."""
        return not self.shape or min(self.shape) >= 0

    @cached_property
    def planned(self) -> bool:
        """Whether the size in bytes is known at compile time."""
        return self.static and self.dtype != "string" and self.dtype in ITEM_BYTES

    @cached_property
    def size(self) -> int:
        return prod(self.shape)

    @cached_property
    def nbytes(self) -> int:
        return prod(self.shape) * ITEM_BYTES[self.dtype]

    @cached_property
    def packed_nbytes(self) -> int:
        bits = PACKED_BITS.get(self.dtype)
        return self.nbytes if bits is None else -(-self.size * bits // 8)

    def __str__(self) -> str:
        if self.shape is UNKNOWN_RANK:
            return f"{self.dtype}[...]"
        dims = ("?" if dim is UNKNOWN or dim < 0 else str(dim) for dim in self.shape)
        return f"{self.dtype}[{', '.join(dims)}]"


@lru_cache(4096)
def shared_type(dtype: str, shape: Shape) -> TensorType:
    """One object for equal types. The shape is a stored one, with no UNKNOWN."""
    return TensorType(dtype, UNKNOWN_RANK if shape == UNKNOWN_RANK else shape)


def guarded(shape: Shape) -> Shape:
    """A stored shape, as shape rules see it and return it."""
    if shape == UNKNOWN_RANK:
        return UNKNOWN_RANK
    return tuple(UNKNOWN if dim == RUN_TIME else dim for dim in shape)


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ShapeError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def normalize_axes(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    normalized = tuple(normalize_axis(axis, rank) for axis in axes)
    if len(set(normalized)) != len(normalized):
        raise ShapeError(f"the axes {list(normalized)} repeat")
    return normalized


def same_dim(first: int, second: int, what: str) -> int:
    """The size on which two dimensions must agree; `what` names them in the error."""
    if first is UNKNOWN:
        return second
    if second is not UNKNOWN and first != second:
        raise ShapeError(f"{what} must agree, but are {first} and {second}")
    return first


def broadcast(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, dim in enumerate(shape, start=len(result) - len(shape)):
            held = result[axis]
            if dim is UNKNOWN or held is UNKNOWN:
                known = held if dim is UNKNOWN else dim
                result[axis] = UNKNOWN if known is UNKNOWN or known == 1 else known
            elif held == 1:
                result[axis] = dim
            elif dim not in (1, held):
                listed = " and ".join(str(list(shape)) for shape in shapes)
                raise ShapeError(f"the shapes {listed} do not broadcast")
    return tuple(result)
