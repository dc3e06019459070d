"""How far one tensor is from another."""

from typing import NamedTuple

import numpy as np

from engines.ir.containers import container_in, unbox
from engines.ir.dtypes import Array

HIDING = -1e8
"""A value below this is taken for a mask: it hides a position, and its size means nothing."""
LOWEST_FLOAT = -1e30
_STILL_HIDING = -6e4


class Distance(NamedTuple):
    """All None where the two cannot be measured against each other."""

    max_error: float | None = None
    relative_error: float | None = None
    cosine: float | None = None


_SAME = Distance(0.0, 0.0, 1.0)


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
    got, wanted = as_reals(actual), as_reals(expected)
    counted = np.isfinite(wanted) & ((wanted > masks_below) | ~(got <= _STILL_HIDING))
    if not counted.all():
        special = np.isnan(wanted) | (wanted == np.inf)
        hidden = (got[wanted == -np.inf] <= _STILL_HIDING).all()
        if not hidden or not np.array_equal(got[special], wanted[special], equal_nan=True):
            return Distance()
        got, wanted = got[counted], wanted[counted]
    error = float(np.abs(got - wanted).max(initial=0))
    if not np.isfinite(error):
        return Distance()
    if error == 0:
        return _SAME
    scale, own_scale = float(np.abs(wanted).max()), float(np.abs(got).max())
    if not scale or not own_scale:
        return Distance(error, error / (scale or 1), 0.0)
    got, wanted = got / own_scale, wanted / scale
    cosine = float(got @ wanted / np.sqrt((got @ got) * (wanted @ wanted)))
    return Distance(error, min(error / scale, 1e300), min(cosine, 1.0))


def _content(value: object) -> object:
    """Strings, sequences and maps as plain lists and dicts."""
    if isinstance(value, np.ndarray):
        return _content(unbox(value)) if container_in(value) else value.tolist()
    return list(map(_content, value)) if isinstance(value, list | tuple) else value
