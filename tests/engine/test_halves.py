"""Our float16 conversions give numpy's bits."""

import numpy as np
import pytest

from engines.ir.copies import converted, copy_as, copy_by_block
from engines.ir.halves import round_block

HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def assert_same_bits(values, dtype):
    with np.errstate(all="ignore"):
        assert converted(values, np.dtype(dtype)).tobytes() == values.astype(dtype).tobytes()
        if dtype == np.float16:
            rounded = np.empty_like(values)
            copy_by_block(rounded, values, round_block)
            assert rounded.tobytes() == values.astype(dtype).astype(np.float32).tobytes()


def test_every_half_widens():
    assert_same_bits(HALVES, np.float32)
    assert_same_bits(HALVES[np.isfinite(HALVES)], np.float32)
    assert_same_bits(HALVES.reshape(256, 256).T, np.float32)


def test_every_half_narrows_with_every_tie_and_their_neighbours():
    exact = np.sort(HALVES[np.isfinite(HALVES)].astype(np.float32))
    small = exact[np.abs(exact) < 32000]
    for values in exact, small, (exact[1:] + exact[:-1]) / 2, (small[1:] + small[:-1]) / 2:
        for toward in values, np.float32(np.inf), np.float32(-np.inf):
            assert_same_bits(np.nextafter(values, toward), np.float16)


def test_any_bits_narrow_with_or_without_overflows_among_them():
    values = np.random.default_rng(0).integers(0, 1 << 32, 300_000, np.uint32).view(np.float32)
    assert_same_bits(values, np.float16)
    for limit in 32768, 65520, 65536:
        assert_same_bits(values[np.abs(values) < limit], np.float16)
    assert_same_bits(np.linspace(65400, 65535, 10_000, dtype=np.float32), np.float16)


@pytest.mark.parametrize("shape", [(3, 130, 517), (1, 200, 512)])
@pytest.mark.parametrize("source", [np.float32, np.float16])
@pytest.mark.parametrize("target", [np.float32, np.float16])
def test_a_transposed_array_is_copied_into_a_strided_one(shape, source, target):
    values = np.random.default_rng(0).normal(size=shape).astype(source).mT
    memory = np.zeros((*values.shape[:2], values.shape[2] + 1), target)
    copy_as(memory[..., :-1], values)
    assert np.array_equal(memory[..., :-1], values.astype(target))
    assert not memory[..., -1].any()
