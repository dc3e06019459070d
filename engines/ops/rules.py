"""Checks that the shape rules of neural-network ops share."""

from collections.abc import Sequence
from typing import Any

from engines.ir.dtypes import Array
from engines.ir.types import UNKNOWN, Shape, ShapeError
from engines.ops.operands import Operand


def all_inputs(inputs: Sequence[Any], count: int) -> tuple[Any, ...]:
    """The inputs, with None for those left off at the end."""
    return *inputs, *[None] * (count - len(inputs))


def differ(first: int, second: int) -> bool:
    """Whether two sizes are known to differ."""
    return first is not UNKNOWN and second is not UNKNOWN and first != second


def require_positive(name: str, given: int) -> None:
    if given is not UNKNOWN and given < 1:
        raise ShapeError(f"{name} must be at least 1, but is {given}")


def require_shape(value: Operand | None, what: str, *shapes: Shape) -> None:
    """The value, if it is there, has one of these shapes, in which UNKNOWN is any size."""
    if value is None:
        return
    for shape in shapes:
        if len(value.shape) == len(shape) and not any(map(differ, value.shape, shape)):
            return
    wanted = " or ".join(str(list(shape)) for shape in shapes)
    raise ShapeError(f"{what} must have the shape {wanted}, not {list(value.shape)}")


def require_broadcast(value: Operand | None, what: str, shape: Shape) -> None:
    """The value, if it is there, broadcasts to this shape without enlarging it."""
    if value is not None and (
        len(value.shape) > len(shape)
        or any(
            differ(dim, 1) and differ(dim, wanted)
            for dim, wanted in zip(value.shape[::-1], shape[::-1], strict=False)
        )
    ):
        raise ShapeError(
            f"{what} must broadcast to {list(shape)}, but has the shape {list(value.shape)}"
        )


def divided(total: int, what: str, parts: int) -> int:
    """The size of each of several equal parts."""
    if total is UNKNOWN or parts is UNKNOWN:
        return UNKNOWN
    if parts < 1 or total % parts:
        raise ShapeError(f"{what} ({total}) cannot be split into {parts} equal parts")
    return total // parts


def require_indices(indices: Array, what: str, count: int) -> None:
    """For a kernel, where numpy would count a negative index from the end."""
    if indices.size and not 0 <= indices.min() <= indices.max() < count:
        raise ShapeError(f"{what} must lie between 0 and {count - 1}")
