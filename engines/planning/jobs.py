"""A task, with what the planners know about it beyond its record."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from engines.ir.graph import Node, Value
from engines.model.program import Cost, Plan, Task
from engines.timing.cache import Traffic


@dataclass(slots=True, eq=False)
class Job:
    task: Task
    nodes: Sequence[Node]
    values: Sequence[Value]
    """What its reads, and then its writes, stand for."""
    touched: list[int]
    """The bytes that it moves of each. Empty where the L2 cache plays no part."""
    cost: Cost
    """With nothing found in the L2 cache."""
    label: str | None
    overwritable: list[int]
    """The tensors that it could write its result over."""

    def traffic(self, plan: Plan) -> Traffic:
        tensors, task = plan.tensors, self.task
        buffers = [tensors[index].buffer for index in task.reads + task.writes]
        ports = list(zip(buffers, self.touched, strict=False))
        return ports[: len(task.reads)], ports[len(task.reads) :]


def dependencies(plan: Plan, jobs: Sequence[Job], shared: Collection[int]) -> list[list[int]]:
    """For each job, the earlier ones that it must follow.

    In a `shared` buffer, which holds several tensors, a write follows all earlier uses.
    """
    tensors = plan.tensors
    writer: dict[int, int] = {}
    readers: dict[int, list[int]] = {}
    result = []
    for index, job in enumerate(jobs):
        read = [tensors[tensor].buffer for tensor in job.task.reads]
        sources = {writer[buffer] for buffer in read if buffer in writer}
        for tensor in job.task.writes:
            buffer = tensors[tensor].buffer
            if buffer in writer:
                sources.update(readers.pop(buffer, ()), [writer[buffer]])
                sources.discard(index)
            writer[buffer] = index
        if shared:
            for buffer in read:
                if buffer in shared:
                    readers.setdefault(buffer, []).append(index)
        result.append(sorted(sources))
    return result


def successors_of(predecessors: Sequence[Sequence[int]]) -> list[list[int]]:
    successors: list[list[int]] = [[] for _ in predecessors]
    for index, sources in enumerate(predecessors):
        for source in sources:
            successors[source].append(index)
    return successors


def reordered(
    jobs: Sequence[Job], predecessors: Sequence[Sequence[int]], order: Sequence[int]
) -> tuple[list[Job], list[list[int]]]:
    position = {index: place for place, index in enumerate(order)}
    return [jobs[i] for i in order], [[position[s] for s in predecessors[i]] for i in order]
