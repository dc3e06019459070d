"""Cuts a kernel's work into pieces that stay in the processor's cache."""

from collections.abc import Iterator
from itertools import product
from math import prod

from engines.ir.types import Shape

CACHED_ELEMENTS = 1 << 17


def blocks(shape: Shape, limit: int) -> Iterator[tuple[slice, ...]]:
    """Cover a shape with boxes of at most `limit` entries, or one, cutting outer axes first."""
    if 0 < prod(shape) <= limit:
        return iter([tuple([slice(0, size) for size in shape])])
    cuts = []
    for size in reversed(shape):
        pieces = -(-size // max(limit, 1))
        cuts.append([slice(size * at // pieces, size * (at + 1) // pieces) for at in range(pieces)])
        limit //= max(size, 1)
    return product(*reversed(cuts))
