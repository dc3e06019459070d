"""float16 to float32 and back, with the bits that numpy gives.

numpy converts one element at a time, and branches on each zero. These forms are two to twenty
times as fast, which matters because every kernel of an fp16 model does both.
"""

from functools import cache
from typing import Any

import numpy as np

from engines.ir.dtypes import Array

_BLOCK = 1 << 15
_WORTHWHILE = 1 << 13
_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_OVERFLOWS = 0x477FF000
"""The bits of 65520, the least float32 that rounds to an infinite float16."""
_LEAST_EXPONENT = 113 << 23
_DROPPED_BITS = 13


def copy_as(destination: Array, source: Array) -> None:
    """Like `np.copyto`, with any cast."""
    convert = _CONVERTERS.get((source.dtype, destination.dtype))
    fits = source.size >= _WORTHWHILE and source.shape == destination.shape
    if convert is None or not (fits and destination.flags.c_contiguous):
        np.copyto(destination, source, casting="unsafe")
        return
    into, flat = destination.reshape(-1), source.reshape(-1)
    for start in range(0, flat.size, _BLOCK):
        convert(into[start : start + _BLOCK], flat[start : start + _BLOCK])


def converted(source: Array, dtype: np.dtype[Any]) -> Array:
    """Like `astype`, with no copy where the type is the same."""
    if source.size < _WORTHWHILE or (source.dtype, dtype) not in _CONVERTERS:
        return source.astype(dtype, copy=False)
    result = np.empty(source.shape, dtype)
    copy_as(result, source)
    return result


@cache
def _every_half() -> Array:
    return np.arange(1 << 16, dtype=np.uint16).view(_HALF).astype(_SINGLE)


def _widen(into: Array, halves: Array) -> None:
    _every_half().take(halves.view(np.uint16), out=into, mode="wrap")


def _narrow(into: Array, singles: Array) -> None:
    """Adding 2^13 times a number's own power of two makes the processor round it to 11 bits."""
    bits = singles.view(np.int32)
    magnitude = bits & 0x7FFFFFFF
    if magnitude.max() >= _OVERFLOWS:
        into[...] = singles
        return
    power = np.maximum(magnitude & 0x7F800000, np.full(bits.size, _LEAST_EXPONENT, np.int32))
    power += _DROPPED_BITS << 23
    rounded = magnitude.view(_SINGLE)
    rounded += power.view(_SINGLE)
    magnitude -= power
    power >>= _DROPPED_BITS
    magnitude += power
    magnitude -= (_LEAST_EXPONENT >> _DROPPED_BITS) + (_DROPPED_BITS << 10)
    np.right_shift(bits, 16, out=power)
    power &= 0x8000
    magnitude |= power
    np.copyto(into.view(np.uint16), magnitude, casting="unsafe")


_CONVERTERS = {(_HALF, _SINGLE): _widen, (_SINGLE, _HALF): _narrow}
