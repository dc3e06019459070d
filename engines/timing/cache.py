"""What the L2 cache saves of the traffic to the device's memory."""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class Traffic(NamedTuple):
    """One task's loads and stores, each as a buffer and a number of bytes."""

    loads: list[tuple[int, int]]
    stores: list[tuple[int, int]]


def saved_bytes(tasks: Sequence[Traffic], kept: Collection[int], capacity: int) -> list[int]:
    """For each task in launch order, the bytes that never reach the memory.

    A buffer stays in the cache as far as the traffic since its last use has left room. What all
    its readers find there is never written back, unless it is one of those that must be `kept`.
    """
    flowed = 0
    last_used: dict[int, int] = {}
    missed: dict[int, float] = {}
    saved = []
    for loads, stores in tasks:
        found = 0
        for buffer, size in loads:
            if size and buffer in last_used:
                hit = min(max(capacity - found - (flowed - last_used[buffer]), 0), size)
                missed[buffer] = max(missed.get(buffer, 0), 1 - hit / size)
                found += hit
        saved.append(found)
        ports = loads + stores
        flowed += sum([size for _, size in ports])
        for buffer, _ in ports:
            last_used[buffer] = flowed
    for index, (_, stores) in enumerate(tasks):
        absorbed = sum([size * (1 - missed.get(b, 0)) for b, size in stores if b not in kept])
        saved[index] += min(int(absorbed), capacity)
    return saved
