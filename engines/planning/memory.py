"""Works out buffers' lifetimes from a plan's tasks, and lays them out in its arena."""

from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate

from engines.model.program import ALIGNMENT, Buffer, Plan, Task
from engines.planning.allocator import Block, allocate, height, lower_bound
from engines.planning.jobs import Job
from engines.planning.streams import Schedule
from engines.timing.tiling import round_up


def plan_memory(plan: Plan, jobs: Sequence[Job], schedule: Schedule, thorough: bool) -> None:
    last_users: dict[int, dict[int, int]] = {}
    for index, task in enumerate(plan.tasks):
        for tensor in task.reads + task.writes:
            last_users.setdefault(plan.tensors[tensor].buffer, {})[task.stream] = index
    blocks: list[Block] = []
    block_of: dict[int, int] = {}
    for index, task in enumerate(plan.tasks):
        for number in _written(plan, task):
            buffer = plan.buffers[number]
            if buffer.size is None or buffer.kind == "output" or number in block_of:
                continue
            ends = last_users.get(number) or {task.stream: index}
            for tensor in jobs[index].overwritable if number != task.workspace else ():
                source = plan.tensors[tensor].buffer
                if source in block_of and all(
                    user == index or schedule.precedes(user, index)
                    for user in last_users[source].values()
                ):
                    task.in_place = [(source, number)]
                    block_of[number] = block_of[source]
                    blocks[block_of[source]].ends = ends
                    break
            else:
                block_of[number] = len(blocks)
                size = round_up(buffer.size, ALIGNMENT)
                blocks.append(Block(size, index, task.stream, schedule.clocks[index], ends))
    plan.arena_lower_bound_bytes = lower_bound(blocks)
    offsets = allocate(blocks, plan.arena_lower_bound_bytes, thorough)
    plan.arena_bytes = height(blocks, offsets)
    for number, block in block_of.items():
        plan.buffers[number].offset = offsets[block]


def narrow_overwritable(plan: Plan, jobs: Sequence[Job], shared: Collection[int]) -> None:
    """A result can take an operand's place only if both fill their buffers in the same way."""
    tensors, buffers = plan.tensors, plan.buffers
    for job in jobs:
        if job.overwritable:
            result = tensors[job.task.writes[0]]
            job.overwritable = [
                index
                for index in job.overwritable
                if index in job.task.reads
                and (source := tensors[index]).layout == result.layout
                and buffers[source.buffer].size == buffers[result.buffer].size
                and source.buffer not in shared
                and result.buffer not in shared
            ]


def alive_at_peak(plan: Plan) -> tuple[Task, list[Buffer]]:
    """The task at which the most bytes of the arena are alive, and their buffers, largest first."""
    lifetimes: dict[int, list[int]] = {}
    for index, task in enumerate(plan.tasks):
        for number in (*(plan.tensors[t].buffer for t in task.reads), *_written(plan, task)):
            if plan.buffers[number].offset is not None:
                lifetimes.setdefault(number, [index, index])[1] = index
        for source, _ in task.in_place:
            lifetimes[source][1] = index - 1
    changes = [0] * (len(plan.tasks) + 1)
    for number, (first, last) in lifetimes.items():
        size = round_up(plan.buffers[number].size or 0, ALIGNMENT)
        changes[first] += size
        changes[last + 1] -= size
    levels = list(accumulate(changes))
    peak = levels.index(max(levels))
    alive = [plan.buffers[n] for n, (first, last) in lifetimes.items() if first <= peak <= last]
    return plan.tasks[peak], sorted(alive, key=lambda buffer: -(buffer.size or 0))


def _written(plan: Plan, task: Task) -> Iterator[int]:
    for tensor in task.writes:
        yield plan.tensors[tensor].buffer
    if task.workspace is not None:
        yield task.workspace
