"""float16 to float32 and back, a block at a time, with the bits that numpy gives.

numpy converts one element at a time, and branches on each zero. These forms are two to twenty
times as fast, which matters because every kernel of an fp16 model does both. Infinities and NaN
are rare, so a block that has any is left to numpy.
"""

import numpy as np

from engines.ir.dtypes import Array

BLOCK_ELEMENTS = 1 << 16

_DROPPED_BITS = 13
_LEAST_EXPONENT, _GREATEST_EXPONENT = 113, 142
"""Of a normal float16, as float32 writes them."""
_SIGN = np.int32(-1 << 31)
# numpy vectorises the maximum of two arrays, but not that of an array and a number.
_LEAST_POWERS = np.full(BLOCK_ELEMENTS, _LEAST_EXPONENT << 23, np.int32)


def widen_block(singles: Array, halves: Array) -> None:
    codes = halves.view(np.int16)
    if (codes & 0x7C00).max() == 0x7C00:
        singles[...] = halves
        return
    bits = singles.view(np.int32)
    bits[...] = codes
    bits <<= _DROPPED_BITS
    bits &= _SIGN | 0x0FFFFFFF
    singles *= 2.0 ** (_LEAST_EXPONENT - 1)


def narrow_block(halves: Array, singles: Array) -> None:
    bits = singles.view(np.int32)
    if (powers := _powers(bits, _GREATEST_EXPONENT)) is None:
        halves[...] = singles
        return
    # With float16's exponent in the low bits of what is added, the sum ends in the whole code.
    powers += powers >> _DROPPED_BITS
    powers += (_DROPPED_BITS << 23) - (_LEAST_EXPONENT << 10)
    sums = np.abs(singles)
    sums += powers.view(np.float32)
    np.right_shift(bits, 16, out=powers)
    powers &= 0x8000
    powers |= sums.view(np.int32)
    halves.view(np.uint16)[...] = powers


def round_block(rounded: Array, singles: Array) -> None:
    """Narrow and widen again, in a third of the passes."""
    bits = singles.view(np.int32)
    if (powers := _powers(bits, _GREATEST_EXPONENT - 1)) is None:
        rounded[...] = singles.astype(np.float16)
        return
    powers += _DROPPED_BITS << 23 | 1 << 22  # Half as much again, for the negative numbers.
    sums = singles + powers.view(np.float32)
    sums -= powers.view(np.float32)
    signs = np.bitwise_and(bits, _SIGN, out=powers)  # A zero has lost its own.
    np.bitwise_or(sums.view(np.int32), signs, out=rounded.view(np.int32))


def _powers(bits: Array, greatest_exponent: int) -> Array | None:
    """Each number's power of two. Adding 2^13 times that makes the processor round to 11 bits."""
    powers: Array = bits & 0x7F800000
    if powers.max() > greatest_exponent << 23:
        return None
    np.maximum(powers, _LEAST_POWERS[: powers.size].reshape(powers.shape), out=powers)
    return powers
