"""Lets the producers of a Concat's parts write straight into its result."""

from math import prod

from engines.ir.graph import Node
from engines.model.program import Plan
from engines.ops.movement import Concat
from engines.planning.jobs import Job
from engines.timing.costs import duration_us
from schemas.targets import Target

_MOST_PARTS = 128
"""The writers of one buffer run in turn, so past this a copy is the better plan."""


def concat_in_place(
    plan: Plan, jobs: list[Job], target: Target, one_stream: bool
) -> tuple[list[Job], list[Node], set[int]]:
    """The jobs that remain, the Concats that need none, and the buffers that they share."""
    concats = [job for job in jobs if _is_plain_concat(job)]
    if not concats:
        return jobs, [], set()
    tensors, buffers = plan.tensors, plan.buffers
    writer = {tensors[tensor].buffer: job for job in jobs for tensor in job.task.writes}
    moved: dict[int, tuple[int, int]] = {}
    part_counts: dict[int, int] = {}
    gone: dict[Job, None] = {}
    for job in concats:
        parts = [tensors[tensor].buffer for tensor in job.task.reads]
        count = sum(part_counts.get(part, 1) for part in parts)
        if (
            len(set(parts)) < len(job.nodes[0].inputs)
            or count > _MOST_PARTS
            or any(p in moved or buffers[p].kind != "internal" for p in parts)
        ):
            continue
        writers = dict.fromkeys(writer[part] for part in parts if writer[part] not in gone)
        if not one_stream and _overlap_us(list(writers), target) > duration_us(job.cost, target):
            continue
        whole, offset = tensors[job.task.writes[0]].buffer, 0
        for part in parts:
            moved[part] = whole, offset
            offset += buffers[part].size or 0
        part_counts[whole] = count
        gone[job] = None
    remaining = [job for job in jobs if job not in gone]
    return remaining, [job.nodes[0] for job in gone], _move(plan, remaining, moved)


def _is_plain_concat(job: Job) -> bool:
    """Alone in its kernel, with no wish of the user's, and with parts that are runs of bytes."""
    node = job.nodes[0]
    if not isinstance(node.op, Concat) or len(job.nodes) > 1 or job.task.engine != "vector":
        return False
    return (
        node.hints.engine is None
        and job.label is None
        and all(v.type.planned and v.type.size for v in job.values)
        and prod(node.outputs[0].shape[: node.op.axis]) == 1
    )


def _overlap_us(writers: list[Job], target: Target) -> float:
    """What writers on different engines or labels would gain by running at once."""
    lanes: dict[tuple[str, str | None], float] = {}
    for job in writers:
        lane = job.task.engine, job.label
        lanes[lane] = lanes.get(lane, 0) + duration_us(job.cost, target)
    return sum(lanes.values()) - max(lanes.values(), default=0) - target.event_us


def _move(plan: Plan, jobs: list[Job], moved: dict[int, tuple[int, int]]) -> set[int]:
    """Drop the buffers that now lie in others. Gives those others, by their new numbers."""
    for part, (whole, offset) in reversed(moved.items()):
        outer, start = moved.get(whole, (whole, 0))
        moved[part] = outer, start + offset
    kept = [number for number in range(len(plan.buffers)) if number not in moved]
    renumbered = {old: new for new, old in enumerate(kept)}
    plan.buffers = [plan.buffers[number] for number in kept]
    for tensor in plan.tensors:
        number, tensor.offset = moved.get(tensor.buffer, (tensor.buffer, 0))
        tensor.buffer = renumbered[number]
    for job in jobs:
        if job.task.workspace is not None:
            job.task.workspace = renumbered[job.task.workspace]
    return {renumbered[whole] for whole, _ in moved.values()}
