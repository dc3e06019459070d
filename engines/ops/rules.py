"""Checks that the shape rules of neural-network ops share."""

from collections.abc import Collection

from engines.ir.graph import Value
from engines.ir.types import UNKNOWN, Shape, ShapeError


def differ(first: int, second: int) -> bool:
    """Whether two sizes are known to differ."""
    return first is not UNKNOWN and second is not UNKNOWN and first != second


def require_choice(name: str, given: object, choices: Collection[object]) -> None:
    if given not in choices:
        listed = ", ".join(map(repr, choices))
        raise ShapeError(f"{name} is {given!r}, but must be one of {listed}")


def require_positive(name: str, given: int) -> None:
    if given is not UNKNOWN and given < 1:
        raise ShapeError(f"{name} must be at least 1, but is {given}")


def require_rank(what: str, value: Value, *ranks: int) -> None:
    if value.rank not in ranks:
        raise ShapeError(f"{what} must have rank {' or '.join(map(str, ranks))}, but is {value}")


def require_rank_from(what: str, value: Value, lowest: int) -> None:
    if value.rank < lowest:
        raise ShapeError(f"{what} must have rank {lowest} or more, but is {value}")


def require_shape(what: str, value: Value | None, *shapes: Shape) -> None:
    """The value, if it is there, has one of these shapes, in which UNKNOWN is any size."""
    if value is None:
        return
    for shape in shapes:
        if value.rank == len(shape) and not any(map(differ, value.shape, shape)):
            return
    wanted = " or ".join(str(list(shape)) for shape in shapes)
    raise ShapeError(f"{what} must have the shape {wanted}, but is {value}")


def require_scalar(what: str, value: Value | None) -> None:
    if value is not None and differ(value.type.size, 1):
        raise ShapeError(f"{what} must be one number, but is {value}")


def require_broadcast(what: str, value: Value | None, shape: Shape) -> None:
    """The value, if it is there, broadcasts to this shape without enlarging it."""
    if value is not None and (
        value.rank > len(shape)
        or any(
            differ(dim, 1) and differ(dim, wanted)
            for dim, wanted in zip(value.shape[::-1], shape[::-1], strict=False)
        )
    ):
        raise ShapeError(f"{what} must broadcast to {list(shape)}, but is {value}")


def divided(what: str, total: int, parts: int) -> int:
    """The size of each of several equal parts."""
    if total is UNKNOWN or parts is UNKNOWN:
        return UNKNOWN
    if parts < 1 or total % parts:
        raise ShapeError(f"{what} ({total}) cannot be split into {parts} equal parts")
    return total // parts
