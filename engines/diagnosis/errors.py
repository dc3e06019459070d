"""How far one tensor is from another."""

from typing import NamedTuple

import numpy as np

from engines.ir.containers import container_in, unbox
from engines.ir.dtypes import Array

HIDING = -1e8
"""A value below this is taken for a mask: it hides a position, and its size means nothing."""
LOWEST_FLOAT = -1e30
_STILL_HIDING = -6e4
_BLOCK = 16_000
"""So many elements, as float64, stay in the processor's cache."""


class Distance(NamedTuple):
    """All None where the two cannot be measured against each other."""

    max_error: float | None = None
    relative_error: float | None = None
    cosine: float | None = None


_SAME = Distance(0.0, 0.0, 1.0)


class _Block(NamedTuple):
    """The sums are of values divided by their scale, the largest, so that none overflows."""

    error: float
    own_scale: float
    scale: float
    own_squares: float
    squares: float
    products: float


def is_numeric(array: Array) -> bool:
    return array.dtype.kind not in "OUS"


def as_reals(array: Array) -> Array:
    """Flat, with a complex number as two."""
    if array.dtype.kind == "c":
        return array.astype(np.complex128).reshape(-1).view(np.float64)
    return array.astype(np.float64).reshape(-1)


def magnitude(array: Array, *, masks: bool = True) -> float:
    """The largest finite magnitude, leaving out what may be `masks`."""
    values = as_reals(array)
    counted = np.isfinite(values) & (values > (HIDING if masks else -np.inf))
    return float(np.abs(values).max(initial=0, where=counted))


def distance(actual: Array, expected: Array, masks_below: float) -> Distance:
    """Infinities and NaNs must match, and a mask must still hide."""
    if actual.shape != expected.shape:
        return Distance()
    if not is_numeric(expected):
        return _SAME if repr(_content(actual)) == repr(_content(expected)) else Distance()
    actual, expected, blocks = actual.reshape(-1), expected.reshape(-1), []
    for start in range(0, actual.size, _BLOCK):
        got, wanted = (as_reals(each[start : start + _BLOCK]) for each in (actual, expected))
        if (block := _compare(got, wanted, masks_below)) is None:
            return Distance()
        blocks.append(block)
    error = max((block.error for block in blocks), default=0)
    if error == 0:
        return _SAME
    _, own_scales, scales, own_squares, squares, products = np.array(blocks).T
    scale, own_scale = float(scales.max()), float(own_scales.max())
    if not scale or not own_scale:
        return Distance(error, error / (scale or 1), 0.0)
    own_weights, weights = own_scales / own_scale, scales / scale
    lengths = np.sqrt((own_squares @ own_weights**2) * (squares @ weights**2))
    cosine = float(products @ (own_weights * weights) / lengths)
    return Distance(error, min(error / scale, 1e300), min(cosine, 1.0))


def _compare(got: Array, wanted: Array, masks_below: float) -> _Block | None:
    if not masks_below < wanted.min() <= wanted.max() < np.inf:
        counted = np.isfinite(wanted) & ((wanted > masks_below) | ~(got <= _STILL_HIDING))
        special = np.isnan(wanted) | (wanted == np.inf)
        hidden = (got[wanted == -np.inf] <= _STILL_HIDING).all()
        if not hidden or not np.array_equal(got[special], wanted[special], equal_nan=True):
            return None
        got, wanted = got[counted], wanted[counted]
    error, own_scale, scale = (float(np.abs(a).max(initial=0)) for a in (got - wanted, got, wanted))
    if not np.isfinite(error):
        return None
    got, wanted = got / (own_scale or 1), wanted / (scale or 1)
    sums = got @ got, wanted @ wanted, got @ wanted
    return _Block(error, own_scale, scale, *map(float, sums))


def _content(value: object) -> object:
    """Strings, sequences and maps as plain lists and dicts."""
    if isinstance(value, np.ndarray):
        return _content(unbox(value)) if container_in(value) else value.tolist()
    return list(map(_content, value)) if isinstance(value, list | tuple) else value
