"""Works out buffers' lifetimes from a plan's tasks, and lays them out in its arena."""

from collections.abc import Sequence

from engines.model.program import ALIGNMENT, Plan
from engines.planning.allocator import Block, allocate, height, lower_bound
from engines.planning.streams import Schedule


def plan_memory(plan: Plan, schedule: Schedule, overwritable: Sequence[Sequence[int]]) -> None:
    """`overwritable` holds, for each task, the tensors that it could write its result over."""
    last_users: dict[int, dict[int, int]] = {}
    for index, task in enumerate(plan.tasks):
        for tensor in task.reads + task.writes:
            last_users.setdefault(plan.tensors[tensor].buffer, {})[task.stream] = index
    blocks: list[Block] = []
    block_of: dict[int, int] = {}
    for index, task in enumerate(plan.tasks):
        written = [plan.tensors[tensor].buffer for tensor in task.writes]
        for number in written if task.workspace is None else [*written, task.workspace]:
            buffer = plan.buffers[number]
            if buffer.size is None or buffer.kind == "output":
                continue
            ends = last_users.get(number) or {task.stream: index}
            for tensor in overwritable[index] if number in written else ():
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
                size = -(-buffer.size // ALIGNMENT) * ALIGNMENT
                blocks.append(Block(size, index, task.stream, schedule.clocks[index], ends))
    plan.arena_lower_bound_bytes = lower_bound(blocks)
    offsets = allocate(blocks, plan.arena_lower_bound_bytes)
    plan.arena_bytes = height(blocks, offsets)
    for number, block in block_of.items():
        plan.buffers[number].offset = offsets[block]
