"""Groups the kernels of a graph by a key, so that the groups too form an acyclic graph."""

from collections.abc import Hashable, Sequence
from heapq import heappop, heappush

from engines.planning.jobs import successors_of


def segments(keys: Sequence[Hashable], predecessors: Sequence[Sequence[int]]) -> list[list[int]]:
    """Runs of one key, in an order in which they can execute. Each takes all that is ready."""
    if len(set(keys)) == 1:
        return [list(range(len(keys)))]
    waiting = [len(sources) for sources in predecessors]
    successors = successors_of(predecessors)
    ready: dict[Hashable, list[int]] = {}
    for index, sources in enumerate(predecessors):
        if not sources:
            ready.setdefault(keys[index], []).append(index)
    runs: list[list[int]] = []
    placed = [False] * len(keys)
    for first, key in enumerate(keys):
        if placed[first]:
            continue
        run, heap = [], ready[key]
        while heap:
            index = heappop(heap)
            run.append(index)
            placed[index] = True
            for successor in successors[index]:
                waiting[successor] -= 1
                if not waiting[successor]:
                    heappush(ready.setdefault(keys[successor], []), successor)
        runs.append(run)
    return runs


def partitions(keys: Sequence[Hashable], predecessors: Sequence[Sequence[int]]) -> list[int]:
    """Each kernel's partition: neighbours of one key merge, unless that would make a cycle."""
    parent = list(range(len(keys)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    for run in segments(keys, predecessors):
        members = set(run)
        for index in run:
            for source in members.intersection(predecessors[index]):
                parent[root(index)] = root(source)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(root(index), len(numbers)) for index in range(len(keys))]
