"""What the L2 cache saves of the traffic to the device's memory."""

from collections.abc import Collection, Sequence

Traffic = tuple[list[tuple[int, int]], list[tuple[int, int]]]
"""One task's loads and stores, each as a buffer and a number of bytes."""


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
                room = capacity - found - (flowed - last_used[buffer])
                if room >= size:
                    found += size
                    continue
                hit = max(room, 0)
                missed[buffer] = max(missed.get(buffer, 0), 1 - hit / size)
                found += hit
        saved.append(found)
        ports = loads + stores
        for _, size in ports:
            flowed += size
        for buffer, _ in ports:
            last_used[buffer] = flowed
    for index, (_, stores) in enumerate(tasks):
        absorbed = 0.0
        for buffer, size in stores:
            if buffer not in kept:
                absorbed += size * (1 - missed.get(buffer, 0))
        saved[index] += min(int(absorbed), capacity)
    return saved
