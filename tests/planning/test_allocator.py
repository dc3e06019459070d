"""The allocator by itself, on random lifetimes."""

from itertools import combinations
from random import Random

import pytest

from engines.planning.allocator import Block, allocate, height, lower_bound


@pytest.mark.parametrize("seed", range(8))
def test_live_blocks_lie_apart_close_to_the_bound_and_reproducibly(seed):
    rng = Random(seed)
    blocks = [
        Block(512 * rng.randint(1, 64), start, 0, (-1,), {0: start + rng.randint(0, 20)})
        for start in range(60)
    ]
    bound = lower_bound(blocks)
    offsets = allocate(blocks, bound)
    for (first, low), (second, high) in combinations(zip(blocks, offsets, strict=True), 2):
        if second.start <= first.ends[0]:
            assert low + first.size <= high or high + second.size <= low
    assert bound <= height(blocks, offsets) <= 1.05 * bound
    assert allocate(blocks, bound) == offsets
