"""Gives blocks of memory their offsets. It takes sizes and lifetimes, and knows no graph."""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from engines.planning.streams import Clock

_CONFLICTS_EACH = 64
_CONFLICTS_ANYHOW = 200_000
"""Conflict lists are quadratic in wide graphs. Past this budget we do without them."""
_CANDIDATES = 8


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


def allocate(blocks: Sequence[Block], bound: int) -> list[int]:
    """Offsets for blocks that are in the order of their starts. Stops once it meets the bound."""
    conflicts = _conflicts(blocks)
    if conflicts is None:
        return _recycle(blocks)
    indices = range(len(blocks))
    spans = [max(block.ends.values()) - block.start + 1 for block in blocks]
    best: list[int] = []
    for priority in (
        lambda i: -blocks[i].size,
        lambda i: -blocks[i].size * spans[i],
        lambda i: (-spans[i], -blocks[i].size),
    ):
        offsets = _first_fit(blocks, conflicts, sorted(indices, key=priority))
        if not best or height(blocks, offsets) < height(blocks, best):
            best = offsets
        if height(blocks, best) <= bound:
            break
    return best


def _conflicts(blocks: Sequence[Block]) -> list[list[int]] | None:
    """A stream's clock only rises, so the blocks on it that conflict with one are a run."""
    by_stream: dict[int, list[int]] = defaultdict(list)
    for index, block in enumerate(blocks):
        by_stream[block.stream].append(index)
    budget = _CONFLICTS_ANYHOW + (_CONFLICTS_EACH - len(by_stream)) * len(blocks)
    conflicts: list[list[int]] = [[] for _ in blocks]
    for index, block in enumerate(blocks):
        for members in by_stream.values():
            for position in range(bisect_right(members, index), len(members)):
                other = members[position]
                if block.precedes(blocks[other]):
                    break
                conflicts[index].append(other)
                conflicts[other].append(index)
                budget -= 1
        if budget < 0:
            return None
    return conflicts


def _first_fit(blocks: Sequence[Block], conflicts: list[list[int]], order: list[int]) -> list[int]:
    extents: list[tuple[int, int] | None] = [None] * len(blocks)
    offsets = [0] * len(blocks)
    for index in order:
        size, offset = blocks[index].size, 0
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
