"""Orders tasks so that few bytes are alive at once."""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush

from engines.model.program import Plan
from engines.planning.jobs import Job, successors_of


def order_for_memory(
    plan: Plan, jobs: Sequence[Job], predecessors: Sequence[Sequence[int]]
) -> list[int] | None:
    """The better of two heuristics, or None where neither beats the order as it is."""
    if all(index - 1 in sources for index, sources in enumerate(predecessors) if index):
        return None
    uses = _Uses(plan, jobs)
    best, lowest = None, uses.peak(range(len(jobs)))
    floor = max(uses.bytes_of(read) for read in uses.reads)
    for heuristic in _depth_first, _greedy:
        if lowest <= floor:
            break
        order = heuristic(uses, predecessors)
        if (peak := uses.peak(order)) < lowest:
            best, lowest = order, peak
    return best


class _Uses:
    """The buffers in the arena that each job reads and writes."""

    def __init__(self, plan: Plan, jobs: Sequence[Job]) -> None:
        self.sizes = [b.size or 0 if b.kind == "internal" else 0 for b in plan.buffers]
        held = [t.buffer if self.sizes[t.buffer] else -1 for t in plan.tensors]
        self.reads = [{held[t] for t in job.task.reads} - {-1} for job in jobs]
        self.writes = [{held[t] for t in job.task.writes} - {-1} for job in jobs]
        self.overwritable = [[held[t] for t in job.overwritable] for job in jobs]
        self.readers = [0] * len(self.sizes)
        for read in self.reads:
            for buffer in read:
                self.readers[buffer] += 1

    def bytes_of(self, buffers: set[int]) -> int:
        return sum(map(self.sizes.__getitem__, buffers))

    def peak(self, order: Sequence[int]) -> int:
        sizes, readers = self.sizes, list(self.readers)
        made: set[int] = set()
        alive = highest = 0
        for index in order:
            freed = reused = 0
            for buffer in self.reads[index]:
                readers[buffer] -= 1
                if not readers[buffer]:
                    freed += sizes[buffer]
                    if self.writes[index] and buffer in self.overwritable[index]:
                        reused = sizes[buffer]
            for buffer in self.writes[index] - made:
                made.add(buffer)
                alive += sizes[buffer]
                freed += 0 if readers[buffer] else sizes[buffer]
            highest = max(highest, alive - reused)
            alive -= freed
        return highest


def _depth_first(uses: _Uses, predecessors: Sequence[Sequence[int]]) -> list[int]:
    """One operand after another, first that which needs the most beyond its result."""
    results = [uses.bytes_of(written) for written in uses.writes]
    beyond: list[int] = []
    operands = []
    for index, sources in enumerate(predecessors):
        operands.append(sorted(sources, key=beyond.__getitem__, reverse=True))
        held = most = 0
        for source in operands[index]:
            held += results[source]
            most = max(most, held + beyond[source])
        beyond.append(max(most - results[index], held))
    needed = {source for sources in predecessors for source in sources}
    stack = [(-1, iter([index for index in range(len(results)) if index not in needed]))]
    order: list[int] = []
    seen: set[int] = set()
    while stack:
        for source in stack[-1][1]:
            if source not in seen:
                seen.add(source)
                stack.append((source, iter(operands[source])))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def _greedy(uses: _Uses, predecessors: Sequence[Sequence[int]]) -> list[int]:
    """Of the tasks that are ready, always that which adds the least to what is alive."""
    successors, waiting = successors_of(predecessors), list(map(len, predecessors))
    unserved: dict[int, set[int]] = {}
    for index, read in enumerate(uses.reads):
        for buffer in read:
            unserved.setdefault(buffer, set()).add(index)
    growth = [
        uses.bytes_of(written) - sum(uses.sizes[b] for b in read if uses.readers[b] == 1)
        for read, written in zip(uses.reads, uses.writes, strict=True)
    ]
    ready = [(growth[index], index) for index, count in enumerate(waiting) if not count]
    heapify(ready)
    order: dict[int, None] = {}
    while ready:
        index = heappop(ready)[1]
        if index in order:
            continue
        order[index] = None
        for buffer in uses.reads[index]:
            unserved[buffer].remove(index)
            if len(unserved[buffer]) == 1:
                (last,) = unserved[buffer]
                growth[last] -= uses.sizes[buffer]
                if not waiting[last]:
                    heappush(ready, (growth[last], last))
        for successor in successors[index]:
            waiting[successor] -= 1
            if not waiting[successor]:
                heappush(ready, (growth[successor], successor))
    return list(order)
