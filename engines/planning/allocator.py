"""Gives blocks of memory their offsets. It takes sizes and lifetimes, and knows no graph."""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heapreplace
from itertools import accumulate
from math import inf
from operator import mul
from random import Random

from engines.planning.streams import Clock

_CONFLICTS_EACH = 64
_CONFLICTS_ANYHOW = 200_000
"""Conflict lists are quadratic in wide graphs. Past this budget we do without them."""
_CANDIDATES = 8
_SEARCH_STEPS = 5_000_000
"""Effort is counted in conflicts looked at, never in seconds, so that builds are reproducible."""
_STEPS_A_BLOCK = 40
_MOST_ROUNDS = 200
_CLOSE_ENOUGH = 1.01
_FEW_ATTEMPTS = 3
_FIRST_FIT_EVERY = 8


@dataclass(slots=True)
class Block:
    size: int
    start: int
    """The task that first writes it."""
    stream: int
    clock: Clock
    """What has finished on other streams by then."""
    ends: dict[int, int]
    """Its last user on each stream."""

    def precedes(self, later: "Block") -> bool:
        for stream, end in self.ends.items():
            if end > (later.start - 1 if stream == later.stream else later.clock[stream]):
                return False
        return True


def lower_bound(blocks: Sequence[Block]) -> int:
    """The most bytes that are alive at once, in launch order."""
    changes = [0] * (max((max(block.ends.values()) for block in blocks), default=0) + 2)
    for block in blocks:
        changes[block.start] += block.size
        changes[max(block.ends.values()) + 1] -= block.size
    return max(accumulate(changes))


def height(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    return max((o + block.size for o, block in zip(offsets, blocks, strict=True)), default=0)


def allocate(blocks: Sequence[Block], bound: int, thorough: bool = False) -> list[int]:
    """Offsets for blocks that are in the order of their starts. Stops once it meets the bound."""
    conflicts = _conflicts(blocks)
    if conflicts is None:
        return _recycle(blocks)
    rounds = 0
    # The bound is that of one launch order, so streams that overlap would search in vain.
    if blocks and len({block.stream for block in blocks}) == 1:
        steps = sum(map(len, conflicts)) + _STEPS_A_BLOCK * len(blocks)
        rounds = min(_SEARCH_STEPS // steps, _MOST_ROUNDS)
    best: list[int] = []
    lowest = inf
    for attempt, offsets in enumerate(_attempts(blocks, conflicts, bound, rounds)):
        if (top := height(blocks, offsets)) < lowest:
            best, lowest = offsets, top
        if lowest <= bound * (1 if thorough or attempt < _FEW_ATTEMPTS else _CLOSE_ENOUGH):
            break
    return best


def _attempts(
    blocks: Sequence[Block], conflicts: list[list[int]], bound: int, rounds: int
) -> Iterator[list[int]]:
    """Simple heuristics, then rounds in which blocks that rose above the bound go in earlier."""
    sizes = [block.size for block in blocks]
    yield _first_fit(sizes, conflicts, sizes)
    spans = [max(block.ends.values()) - block.start + 1 for block in blocks]
    weights: Sequence[float] = list(map(mul, sizes, spans))
    yield _first_fit(sizes, conflicts, weights)
    yield _lowest_first(sizes, conflicts, spans)
    yield (offsets := _lowest_first(sizes, conflicts, weights))
    chance = Random(0).random
    for turn in range(rounds):
        weights = [
            weight * (1 + chance() / 2) if offset + size > bound else weight
            for weight, offset, size in zip(weights, offsets, sizes, strict=True)
        ]
        if turn % _FIRST_FIT_EVERY == 0:
            yield _first_fit(sizes, conflicts, weights)
        yield (offsets := _lowest_first(sizes, conflicts, weights))


def _lowest_first(
    sizes: list[int], conflicts: list[list[int]], weights: Sequence[float]
) -> list[int]:
    """Build upwards: always place the block that can lie lowest, and of those the heaviest."""
    floors, offsets = [0] * len(sizes), [0] * len(sizes)
    heap = sorted((0, -weight, index) for index, weight in enumerate(weights))
    while heap:
        floor, rank, index = heap[0]
        if floors[index] > floor:
            heapreplace(heap, (floors[index], rank, index))
            continue
        heappop(heap)
        offsets[index], top = floor, floor + sizes[index]
        for other in conflicts[index]:
            if floors[other] < top:
                floors[other] = top
    return offsets


def _conflicts(blocks: Sequence[Block]) -> list[list[int]] | None:
    """A block conflicts with all that start while it is alive in launch order.

    Beyond those, a stream's clock only rises, so its blocks that conflict are a run.
    """
    by_stream: dict[int, list[int]] = defaultdict(list)
    for index, block in enumerate(blocks):
        by_stream[block.stream].append(index)
    starts = [block.start for block in blocks]
    reaches = [bisect_right(starts, max(block.ends.values())) for block in blocks]
    budget = _CONFLICTS_ANYHOW + (_CONFLICTS_EACH - len(by_stream)) * len(blocks)
    budget -= sum(reaches) - sum(range(len(blocks) + 1))
    conflicts: list[list[int]] = [[] for _ in blocks]
    for index, (block, reach) in enumerate(zip(blocks, reaches, strict=True)):
        if budget < 0:
            return None
        later = list(range(index + 1, reach))
        for members in by_stream.values():
            for position in range(bisect_left(members, reach), len(members)):
                if block.precedes(blocks[members[position]]):
                    break
                later.append(members[position])
                budget -= 1
        conflicts[index] += later
        for other in later:
            conflicts[other].append(index)
    return conflicts


def _first_fit(sizes: list[int], conflicts: list[list[int]], weights: Sequence[float]) -> list[int]:
    """The heaviest first, each in the lowest gap that holds it."""
    extents: list[tuple[int, int] | None] = [None] * len(sizes)
    offsets = [0] * len(sizes)
    for index in sorted(range(len(sizes)), key=weights.__getitem__, reverse=True):
        size, offset = sizes[index], 0
        for start, end in sorted([e for other in conflicts[index] if (e := extents[other])]):
            if start - offset >= size:
                break
            if end > offset:
                offset = end
        offsets[index], extents[index] = offset, (offset, offset + size)
    return offsets


def _recycle(blocks: Sequence[Block]) -> list[int]:
    """Near-linear: take over a dead block's slot if it is large enough, or else grow."""
    dying = deque(sorted(range(len(blocks)), key=lambda index: max(blocks[index].ends.values())))
    free: dict[int, deque[int]] = {}
    sizes: list[int] = []
    offsets, slots, top = [0] * len(blocks), [block.size for block in blocks], 0
    for index, block in enumerate(blocks):
        while max(blocks[dying[0]].ends.values()) < block.start:
            dead = dying.popleft()
            if slots[dead] not in free:
                sizes.insert(bisect_left(sizes, slots[dead]), slots[dead])
            free.setdefault(slots[dead], deque()).append(dead)
        first = bisect_left(sizes, block.size)
        for queue in (free[size] for size in sizes[first : first + _CANDIDATES]):
            end = next((e for e in (0, -1) if queue and blocks[queue[e]].precedes(block)), None)
            if end is not None:
                dead = queue.pop() if end else queue.popleft()
                offsets[index], slots[index] = offsets[dead], slots[dead]
                break
        else:
            offsets[index], top = top, top + block.size
    return offsets
