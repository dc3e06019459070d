"""Our float16 conversions give numpy's bits."""

import numpy as np

from engines.ir.halves import converted

HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def assert_same_bits(values, dtype):
    with np.errstate(all="ignore"):
        assert converted(values, np.dtype(dtype)).tobytes() == values.astype(dtype).tobytes()


def test_every_half_widens():
    assert_same_bits(HALVES, np.float32)
    assert_same_bits(HALVES.reshape(256, 256).T, np.float32)


def test_every_half_narrows_with_every_tie_and_their_neighbours():
    exact = np.sort(HALVES[np.isfinite(HALVES)].astype(np.float32))
    for values in exact, (exact[1:] + exact[:-1]) / 2:
        for toward in values, np.float32(np.inf), np.float32(-np.inf):
            assert_same_bits(np.nextafter(values, toward), np.float16)


def test_any_bits_narrow_with_or_without_overflows_among_them():
    values = np.random.default_rng(0).integers(0, 1 << 32, 300_000, np.uint32).view(np.float32)
    assert_same_bits(values, np.float16)
    assert_same_bits(values[np.abs(values) < 65520], np.float16)
