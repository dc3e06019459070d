"""Lets one shape rule serve the compile, which sees values, and the kernel, which sees arrays."""

from collections.abc import Collection
from math import prod

from engines.ir.dtypes import Array
from engines.ir.graph import Value
from engines.ir.types import UNKNOWN, Shape, ShapeError, same_dim

Operand = Value | Array


def is_known(operand: Operand) -> bool:
    return not isinstance(operand, Value) or operand.known


def is_unsized(operand: Operand) -> bool:
    """Whether even the number of entries comes at run time."""
    return prod(operand.shape) is UNKNOWN


def ints(operand: Operand) -> tuple[int, ...]:
    """The entries, each UNKNOWN if they come at run time."""
    if isinstance(operand, Value):
        return operand.ints_or_unknown()
    return tuple(map(int, operand.reshape(-1).tolist()))


def require_single(operand: Operand | None, what: str) -> None:
    size = 1 if operand is None else prod(operand.shape)
    if size is not UNKNOWN and size != 1:
        raise ShapeError(f"{what} must be a single value, but has {size}")


def single_int(operand: Operand, what: str) -> int:
    require_single(operand, what)
    return ints(operand)[0] if is_known(operand) else UNKNOWN


def sizes(operand: Operand, what: str) -> Shape:
    """Entries that count something, and so cannot be negative."""
    entries = ints(operand)
    if len(operand.shape) > 1:
        raise ShapeError(f"{what} must be a list, but has the shape {list(operand.shape)}")
    if is_known(operand) and min(entries, default=0) < 0:
        raise ShapeError(f"{what} cannot hold a negative number, as {list(entries)} does")
    return entries


def require_choice(name: str, chosen: object, choices: Collection[object]) -> None:
    if chosen not in choices:
        raise ShapeError(f"{name} must be one of {', '.join(map(str, choices))}, not {chosen!r}")


def require_rank(operand: Operand, what: str, least: int, most: int | None = None) -> None:
    rank = len(operand.shape)
    if rank < least or (most is not None and rank > most):
        wanted = f"rank {least}" + (" or more" if most is None else f" to {most}" * (most > least))
        raise ShapeError(f"{what} must have {wanted}, but has the shape {list(operand.shape)}")


def same_shape(first: Shape, second: Shape, what: str) -> Shape:
    """The shape on which two must agree; `what` names them in the error."""
    if len(first) == len(second):
        try:
            return tuple(same_dim(a, b, what) for a, b in zip(first, second, strict=True))
        except ShapeError:
            pass
    raise ShapeError(f"{what} must agree, but are {list(first)} and {list(second)}")


def with_dim(shape: Shape, axis: int, dim: int) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])
